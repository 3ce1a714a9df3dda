// Trains a multi-layer perceptron to classify the images of IDX files.

#include <algorithm>
#include <charconv>
#include <numeric>
#include <random>
#include <set>
#include <span>
#include <sstream>
#include <utility>

#include "images/idx.h"
#include "job/job.h"
#include "job/late_reader.h"
#include "job/limits.h"
#include "job/loss.h"
#include "job/metrics.h"
#include "job/progress.h"
#include "job/refuse.h"
#include "trainers/group_size.h"
#include "trainers/schedule.h"

namespace samples {
namespace {

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist", hidden = "256-128-100", metrics;
  std::int64_t epochs = 10, global_batch = 128, seed = 0, group_size = 0;
  double lr = 2e-3, grad_penalty = 0;
};

void declare(Flags& flags, Settings& s) {
  flags.text("--data", s.data, "A folder of the train-* and t10k-* IDX files, gzipped or not");
  flags.text("--hidden", s.hidden, "The widths of the hidden layers");
  flags.integer("--epochs", s.epochs, "Passes over the training set");
  flags.integer("--global-batch", s.global_batch, "Images in a step, over all ranks");
  flags.number("--lr", s.lr, "The peak learning rate");
  flags.number("--grad-penalty", s.grad_penalty,
               "The weight of each image's squared gradient norm for its pixels");
  flags.integer("--seed", s.seed, "Decides the initial weights and the order of the images", 0);
  flags.integer("--group-size", s.group_size, kGroupSizeHelp, 0);
  flags.text("--metrics", s.metrics, "A file for a JSON line each step");
}

std::vector<std::int64_t> parse_widths(const std::string& text) {
  std::string dashed = text;
  std::replace(dashed.begin(), dashed.end(), ',', '-');
  std::vector<std::int64_t> widths;
  std::istringstream parts(dashed);
  for (std::string part; std::getline(parts, part, '-');) {
    std::int64_t& width = widths.emplace_back();
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, width).ptr != end || width < 1 || width > kMostSize) {
      refuse("--hidden: '{:.60}' is not a list of widths from 1 to {}, like 256-128-100", text,
             kMostSize);
    }
  }
  if (std::ssize(widths) > kMostLayers) {
    refuse("--hidden: {} layers are more than the limit of {}", widths.size(), kMostLayers);
  }
  return widths;
}

/// Refuses sets on which a test accuracy would mean nothing.
void check_sets(const Images& training, const Images& test) {
  if (test.height != training.height || test.width != training.width) {
    refuse(
        "the training images are {} × {} pixels, but the test images {} × {}; give both one shape",
        training.height, training.width, test.height, test.width);
  }
  const std::set<int> classes(training.labels.begin(), training.labels.end());
  if (classes.size() < 2) {
    refuse("the training images have only the label {}; a classifier needs two", *classes.begin());
  }
  for (std::int64_t i = 0; i < test.count; ++i) {
    if (classes.contains(test.labels[i])) continue;
    refuse(
        "test image {} has the label {}, which no training image has; give both sets the same "
        "classes",
        i + 1, test.labels[i]);
  }
}

/// The fewest bytes that a rank trains in: its shards of the weights, their gradients and AdamW's
/// moments, and each layer's output for its `rows` of a batch.
double least_bytes(std::int64_t inputs, const std::vector<std::int64_t>& hidden, std::int64_t rows,
                   int ranks) {
  double weights = 0;
  auto outputs = static_cast<double>(inputs);
  for (const std::int64_t width : hidden) {
    weights += static_cast<double>(std::exchange(inputs, width)) * static_cast<double>(width);
    outputs += static_cast<double>(width);
  }
  return 16 * weights / ranks + 4 * outputs * static_cast<double>(rows);
}

struct Mlp : sg::nn::Module {
  Mlp(std::int64_t inputs, const std::vector<std::int64_t>& hidden, std::int64_t classes) {
    for (const std::int64_t width : hidden) {
      layers.emplace_back(std::exchange(inputs, width), width);
    }
    layers.emplace_back(inputs, classes);
  }

  void visit(sg::nn::Visitor& visitor) override { visitor("layers", layers); }

  sg::Tensor operator()(sg::Tensor x) const {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) x = sg::relu(layers[i](x));
    return layers.back()(x);
  }

  std::vector<sg::nn::Linear> layers;
};

struct Batch {
  sg::Tensor pixels, labels;
};

Batch batch_of(const Images& images, std::span<const std::int64_t> chosen) {
  std::vector<float> pixels;
  std::vector<std::int64_t> labels;
  for (const std::int64_t i : chosen) {
    const auto first = images.values.begin() + i * images.pixels();
    pixels.insert(pixels.end(), first, first + images.pixels());
    labels.push_back(images.labels[i]);
  }
  return {sg::from_vector(pixels, {std::ssize(chosen), images.pixels()}) / 127.5 - 1,
          sg::from_vector(labels)};
}

/// The sum of the images' losses.
Loss loss_of(const Mlp& model, const Batch& batch, double penalty) {
  batch.pixels.requires_grad_(penalty > 0);
  const sg::Tensor loss =
      sg::cross_entropy(model(batch.pixels), batch.labels, {.reduction = sg::Reduction::Sum});
  if (penalty == 0) return {loss};
  const sg::Tensor term =
      penalty * sg::grad(loss, {batch.pixels}, {.create_graph = true})[0].square().sum();
  return {loss + term, term};
}

double accuracy(const Mlp& model, const Images& images, std::int64_t rows, sg::World& world) {
  const sg::NoGrad unrecorded;
  const Share mine = share_of(images.count, world);
  std::vector<std::int64_t> chosen(mine.count);
  std::iota(chosen.begin(), chosen.end(), mine.first);
  sg::Tensor right = sg::zeros({}, {.dtype = sg::DType::Int64});
  for (std::int64_t first = 0; first < mine.count; first += rows) {
    const Batch batch =
        batch_of(images, std::span(chosen).subspan(first, std::min(rows, mine.count - first)));
    right = right + (model(batch.pixels).argmax(1) == batch.labels).sum();
  }
  return world.all_reduce(right).item<double>() / static_cast<double>(images.count);
}

void train(const Settings& s, sg::World& world) {
  const std::vector<std::int64_t> hidden = parse_widths(s.hidden);
  const Images training = read_images(s.data, "train");
  const Images test = read_images(s.data, "t10k");
  check_sets(training, test);
  const std::int64_t steps_in_epoch = (training.count - 1) / s.global_batch + 1;
  const std::int64_t rows =
      std::max<std::int64_t>(training.count / steps_in_epoch / world.size(), 1);
  const int group_size = group_size_for(s.group_size, world);
  require_memory(least_bytes(training.pixels(), hidden, rows, group_size),
                 "lower --hidden or --global-batch", world);

  sg::manual_seed(s.seed);
  Mlp model(training.pixels(), hidden,
            1 + *std::max_element(training.labels.begin(), training.labels.end()));
  sg::shard(model.parameters(), world, {.group_size = group_size});
  sg::optim::AdamW optimizer(model.parameters(), {.lr = s.lr});
  Metrics metrics(world, s.metrics);

  const std::int64_t steps = std::min(s.epochs, INT64_MAX / steps_in_epoch) * steps_in_epoch;
  std::vector<std::int64_t> order(training.count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 shuffler(s.seed);  // alike on every rank
  {
    Progress progress(world, 0, steps, static_cast<double>(s.global_batch), "images");
    LateReader losses;
    for (std::int64_t step = 0; step < steps; ++step) {
      if (step % steps_in_epoch == 0) std::shuffle(order.begin(), order.end(), shuffler);
      const Share all = share_of({0, training.count}, step % steps_in_epoch, steps_in_epoch);
      const Share mine = share_of(all, world.rank(), world.size());
      const Batch batch = batch_of(training, std::span(order).subspan(mine.first, mine.count));
      const Loss loss = loss_of(model, batch, s.grad_penalty);
      optimizer.zero_grad();
      (loss.total / all.count * world.size()).backward();
      const double factor = schedule(step, steps, steps / 50);
      const sg::Tensor norm = s.metrics.empty() ? sg::zeros({}) : model.parameters().grads().norm();
      optimizer.set_lr_factor(factor);
      optimizer.step();
      const sg::Tensor sums = world.all_reduce(loss.figures() / all.count);
      losses.read({sums[0], sums[1], norm}, [&, done = step + 1, factor, all](const auto& read) {
        require_finite(read[0], done);
        metrics.write_step(done,
                           {read[0], read[1], s.lr * factor, read[2], progress.step(done, read[0]),
                            static_cast<double>(all.count), "images_per_second"});
      });
    }
    losses.catch_up();
  }

  const double test_accuracy = accuracy(model, test, rows, world);
  metrics.write(steps, {{"test_accuracy", test_accuracy}});
  say(world, "test accuracy {:.2f}%", 100 * test_accuracy);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings settings;
  samples::Flags flags("Trains a multi-layer perceptron to classify the images of IDX files.");
  samples::declare(flags, settings);
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::train(settings, world); });
}
