// Scores each training example of a LoRA run by its exact effect on a held-out loss. Every example
// has a weight of 1 in the training loss, and its score is the derivative of the held-out loss for
// that weight, through all the steps. An example with a high score does harm.
//
// The examples are verdicts on short reviews, of which some are turned round on purpose.

#include <shardgrad/models.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "job/job.h"
#include "picture.h"

namespace sg = shardgrad;
using sg::models::CausalLM;

namespace {

constexpr std::int64_t kExamples = 32;
constexpr std::int64_t kHeldOut = 8;
constexpr std::int64_t kBatch = 8;
constexpr std::array kCorrupted{3, 12, 18, 29};
/// A large eps keeps Adam's first steps smooth in the gradients. They would be signs.
constexpr sg::optim::AdamOptions kAdam{.lr = 2e-3, .eps = 1e-2};

struct Example {
  std::string text;
  std::vector<std::int64_t> ids;
  std::size_t prompt;  ///< How many of the ids are not trained on.
};

bool is_corrupted(std::int64_t i) {
  return std::count(kCorrupted.begin(), kCorrupted.end(), i) > 0;
}

/// The training examples, and then those that are held out.
std::vector<Example> make_examples(const sg::models::Tokenizer& tokenizer) {
  constexpr std::array things{"film", "meal", "book", "hotel", "concert"};
  constexpr std::array feelings{"wonderful", "terrible", "excellent", "awful",
                                "lovely",    "dreadful", "superb",    "horrible"};
  std::vector<Example> examples;
  for (std::size_t i = 0; i < kExamples + kHeldOut; ++i) {
    const std::string prompt = fmt::format("The {} was {}. Verdict:", things[i % things.size()],
                                           feelings[i % feelings.size()]);
    const std::string text =
        prompt + ((i % 2 == 0) != is_corrupted(static_cast<std::int64_t>(i)) ? " good" : " bad");
    examples.push_back({text, tokenizer.encode(text), tokenizer.encode(prompt).size()});
  }
  return examples;
}

/// The mean of this over the ranks is the weighted mean loss of some examples.
sg::Tensor loss_of(const CausalLM& model, const std::vector<Example>& examples, samples::Share all,
                   const sg::Tensor& weights, const sg::World& world) {
  const samples::Share own = samples::share_of(all, world.rank(), world.size());
  const auto chosen = std::span(examples).subspan(own.first, own.count);
  std::size_t length = 0;
  for (const Example& example : chosen) length = std::max(length, example.ids.size());
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> labels;
  for (const Example& example : chosen) {
    for (std::size_t i = 0; i < length; ++i) {
      ids.push_back(i < example.ids.size() ? example.ids[i] : 0);
      labels.push_back(i >= example.prompt && i < example.ids.size() ? ids.back() : -100);
    }
  }
  const sg::Tensor losses =
      model.loss(sg::from_vector(ids, {own.count, static_cast<std::int64_t>(length)}),
                 sg::from_vector(labels, {own.count, static_cast<std::int64_t>(length)}),
                 {.reduction = sg::Reduction::None});
  return (losses.sum(1) * weights.slice(0, own.first, own.first + own.count)).sum() * world.size() /
         all.count;
}

/// A bar for each example: up if it does harm, and black if it was corrupted.
void draw(const std::string& path, const sg::Tensor& scores) {
  const sg::Tensor tops = scores / scores.abs().amax();
  const sg::Tensor heights = sg::linspace(1, -1, 41).unsqueeze(1);
  const sg::Tensor inside =
      sg::logical_and(heights <= sg::clamp(tops, 0), heights >= sg::clamp(tops, {}, 0));
  std::vector<float> greys(kExamples);
  for (std::int64_t i = 0; i < kExamples; ++i) greys[i] = is_corrupted(i) ? 0 : 0.6F;
  const sg::Tensor bars = sg::where(inside, sg::from_vector(greys), 1).unsqueeze(2);
  samples::write_picture(path, sg::pad(bars.expand({-1, -1, 2}), {1, 0}, 1).reshape({1, 1, 41, -1}),
                         8);
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::string picture = "attribution.pgm";
  std::int64_t steps = 12;
  samples::Flags flags("Scores the examples of a LoRA run by their effect on a held-out loss.");
  flags.text("--model", folder, "The folder of a language model, such as SmolLM2-135M", true);
  flags.text("--picture", picture, "Where to write the scores as a PGM file");
  flags.integer("--steps", steps, "Steps of AdamW, of 8 examples each", 1, 10000);

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    if (world.size() > kBatch) {
      throw std::runtime_error("there are more ranks than a batch has examples");
    }
    CausalLM model = CausalLM::from_pretrained(folder, {.dtype = sg::DType::Float32});
    model.add_adapter({.r = 4});
    sg::shard(model.parameters(), world);
    const std::vector<Example> examples =
        make_examples(sg::models::Tokenizer::from_pretrained(folder));
    const auto training_loss = [&](const sg::Parameters& p, std::int64_t step,
                                   const sg::Tensor& weights) {
      return loss_of(sg::with_parameters(model, p), examples, {step * kBatch % kExamples, kBatch},
                     weights, world);
    };
    const auto held_out_loss = [&](const sg::Parameters& p) {
      return loss_of(sg::with_parameters(model, p), examples, {kExamples, kHeldOut},
                     sg::ones(kExamples + kHeldOut), world);
    };
    const auto mean = [&](const sg::Tensor& own) {
      return world.all_reduce(own, sg::ReduceOp::Mean);
    };
    sg::Parameters adapter;
    for (const auto& [name, tensor] : model.parameters()) {
      if (tensor.requires_grad()) adapter.add(name, tensor);
    }

    const sg::Tensor weights = sg::ones(kExamples).requires_grad_();
    const sg::optim::AdamW optimizer(adapter, kAdam);
    const sg::Parameters trained =
        optimizer.unroll(steps, [&](const sg::Parameters& p, std::int64_t step) {
          return training_loss(p, step, weights);
        });
    const sg::Tensor scores = mean(sg::grad(held_out_loss(trained), {weights})[0]);
    if (world.rank() == 0) draw(picture, scores);

    const auto order = sg::argsort(scores, 0, true).to_vector<std::int64_t>();
    for (const std::int64_t i : order) {
      samples::say(world, "{:+.5f}  {}{}", scores[i].item<double>(), examples[i].text,
                   is_corrupted(i) ? "  (corrupted)" : "");
    }
    const auto found =
        std::count_if(order.begin(), order.begin() + kCorrupted.size(), is_corrupted);
    samples::say(world, "{} of the {} highest scores are of corrupted examples", found,
                 kCorrupted.size());

    // Ordinary training, with one example's weight changed.
    const auto rerun = [&](std::int64_t example, double change) {
      const sg::Tensor changed = 1 + change * (sg::arange(kExamples) == example);
      const sg::Parameters copy = adapter.clone();
      sg::optim::AdamW again(copy, kAdam);
      for (std::int64_t step = 0; step < steps; ++step) {
        again.zero_grad();
        training_loss(copy, step, changed).backward();
        again.step();
      }
      const sg::NoGrad unrecorded;
      return mean(held_out_loss(copy)).item<double>();
    };
    for (const std::int64_t i : {order.front(), order.back()}) {
      const double slope = (rerun(i, 0.02) - rerun(i, -0.02)) / 0.04;
      const auto score = scores[i].item<double>();
      samples::say(world, "example {}: a score of {:+.5f}, and {:+.5f} from two reruns", i, score,
                   slope);
      if (!(std::abs(slope - score) <= 0.05 * std::abs(score))) {
        throw std::runtime_error("the error is above 5%");
      }
    }
  });
}
