// Trains a multi-layer perceptron to classify the images of IDX files.

#include <algorithm>
#include <charconv>
#include <numeric>
#include <random>
#include <span>
#include <sstream>
#include <utility>

#include "images/idx.h"
#include "job/job.h"
#include "job/metrics.h"
#include "job/progress.h"
#include "job/refuse.h"
#include "trainers/schedule.h"

namespace samples {
namespace {

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist", hidden = "256-128-100", metrics;
  std::int64_t epochs = 10, global_batch = 128, seed = 0;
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
    if (std::from_chars(part.data(), end, width).ptr != end || width < 1) {
      refuse("--hidden: '{}' is not a list of widths like 256-128-100", text);
    }
  }
  return widths;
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
    const auto first = images.values.begin() + i * images.pixels;
    pixels.insert(pixels.end(), first, first + images.pixels);
    labels.push_back(images.labels[i]);
  }
  return {sg::from_vector(pixels, {std::ssize(chosen), images.pixels}) / 127.5 - 1,
          sg::from_vector(labels)};
}

/// The sum of the images' losses.
sg::Tensor loss_of(const Mlp& model, const Batch& batch, double penalty) {
  batch.pixels.requires_grad_(penalty > 0);
  sg::Tensor loss =
      sg::cross_entropy(model(batch.pixels), batch.labels, {.reduction = sg::Reduction::Sum});
  if (penalty == 0) return loss;
  return loss + penalty * sg::grad(loss, {batch.pixels}, {.create_graph = true})[0].square().sum();
}

double accuracy(const Mlp& model, const Images& images, sg::World& world) {
  const sg::NoGrad unrecorded;
  const Share mine = share_of(images.count, world);
  std::vector<std::int64_t> chosen(mine.count);
  std::iota(chosen.begin(), chosen.end(), mine.first);
  const Batch batch = batch_of(images, chosen);
  const sg::Tensor right = (model(batch.pixels).argmax(1) == batch.labels).sum();
  return world.all_reduce(right).item<double>() / static_cast<double>(images.count);
}

void train(const Settings& s, sg::World& world) {
  const std::vector<std::int64_t> hidden = parse_widths(s.hidden);
  const Images training = read_images(s.data, "train");
  const Images test = read_images(s.data, "t10k");
  if (test.pixels != training.pixels) {
    refuse("the training images have {} pixels, but the test images {}", training.pixels,
           test.pixels);
  }

  sg::manual_seed(s.seed);
  Mlp model(training.pixels, hidden,
            1 + *std::max_element(training.labels.begin(), training.labels.end()));
  sg::shard(model.parameters(), world);
  sg::optim::AdamW optimizer(model.parameters(), {.lr = s.lr});
  Metrics metrics(world, s.metrics);

  const std::int64_t steps_in_epoch = (training.count - 1) / s.global_batch + 1;
  const std::int64_t steps = std::min(s.epochs, INT64_MAX / steps_in_epoch) * steps_in_epoch;
  std::vector<std::int64_t> order(training.count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 shuffler(s.seed);  // alike on every rank
  {
    Progress progress(world, 0, steps, static_cast<double>(s.global_batch), "images");
    for (std::int64_t step = 0; step < steps; ++step) {
      if (step % steps_in_epoch == 0) std::shuffle(order.begin(), order.end(), shuffler);
      const Share all = share_of({0, training.count}, step % steps_in_epoch, steps_in_epoch);
      const Share mine = share_of(all, world.rank(), world.size());
      const Batch batch = batch_of(training, std::span(order).subspan(mine.first, mine.count));
      const sg::Tensor share = loss_of(model, batch, s.grad_penalty) / all.count;
      optimizer.zero_grad();
      (share * world.size()).backward();
      optimizer.set_lr_factor(schedule(step, steps, steps / 50));
      optimizer.step();
      const auto loss = world.all_reduce(share.detach()).item<double>();
      require_finite(loss, step + 1);
      metrics.write_step(step + 1, loss, progress.step(step + 1, loss));
    }
  }

  const double test_accuracy = accuracy(model, test, world);
  metrics.write({{"test_accuracy", test_accuracy}});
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
