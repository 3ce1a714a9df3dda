// Trains a GPT-2-shaped model on the bytes of a text file.

#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "job/job.h"
#include "job/progress.h"
#include "models/gpt.h"
#include "trainers/schedule.h"

namespace samples {
namespace {

constexpr std::int64_t kWarmUpSteps = 100;
constexpr int kSampleBytes = 300;

struct Settings {
  GptConfig model{.vocabulary = 256, .context = 64, .layers = 4, .width = 128, .heads = 4};
  std::string data, metrics, dtype = "float32";
  std::int64_t global_batch = 12, steps = 2000, accum = 1, seed = 0;
  double lr = 1e-3, clip = 1, grad_penalty = 0;
  std::optional<std::size_t> gather_budget;
};

void declare(Flags& flags, Settings& s) {
  flags.text("--data", s.data, "A text file, whose last tenth is held out", true);
  flags.integer("--layers", s.model.layers, "Transformer blocks");
  flags.integer("--width", s.model.width, "The width of the residual stream");
  flags.integer("--heads", s.model.heads, "Attention heads, which must divide the width");
  flags.integer("--seq-len", s.model.context, "Tokens in a sequence");
  flags.integer("--global-batch", s.global_batch, "Sequences in a step, over all ranks");
  flags.integer("--steps", s.steps, "Optimizer steps", 0);
  flags.number("--lr", s.lr, "The peak learning rate");
  flags.integer("--accum", s.accum, "Micro-batches that a rank splits its share into");
  flags.number("--clip", s.clip, "The largest gradient norm; 0 does not clip");
  flags.number("--dropout", s.model.dropout, "The probability of dropout", 0, 1);
  flags.number("--grad-penalty", s.grad_penalty,
               "The weight of each sequence's squared gradient norm for its input embeddings");
  flags.bytes("--gather-budget", s.gather_budget, "Gathered parameters to keep, such as 64MiB");
  flags.choice("--dtype", s.dtype, "The type of the parameters", {"float32", "bf16"});
  flags.integer("--seed", s.seed, "Decides the initial weights, the batches and dropout", 0);
  flags.text("--metrics", s.metrics, "A file for a JSON line each step");
}

std::string read_corpus(const Settings& s) {
  std::ifstream file(s.data, std::ios::binary);
  if (!file || std::filesystem::is_directory(s.data)) {
    throw sg::Error(
        fmt::format("cannot read {}: {}", s.data, std::strerror(file ? EISDIR : errno)));
  }
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string text = std::move(bytes).str();
  if (text.empty()) throw sg::Error(fmt::format("{} is empty", s.data));
  const auto size = static_cast<std::int64_t>(text.size());
  if (size - size / 10 <= s.model.context || size / 10 < 2) {
    throw sg::Error(fmt::format(
        "{} is too short: its {} bytes do not give a sequence of {} and a tenth to hold out",
        s.data, size, s.model.context));
  }
  return text;
}

/// The ids of [starts, length + 1].
sg::Tensor windows(std::string_view text, std::span<const std::int64_t> starts,
                   std::int64_t length) {
  std::vector<std::int64_t> ids;
  for (const std::int64_t start : starts) {
    for (const char byte : text.substr(start, length + 1))
      ids.push_back(static_cast<unsigned char>(byte));
  }
  return sg::from_vector(ids, {std::ssize(starts), length + 1});
}

/// Backpropagates this rank's share of a step's batch. Returns the whole batch's loss.
double accumulate(const Gpt& model, std::string_view text, std::int64_t step, const Settings& s,
                  sg::World& world) {
  // Every rank draws the whole batch, so that it does not depend on how many there are.
  sg::Generator generator{static_cast<std::uint64_t>(s.seed), static_cast<std::uint64_t>(step)};
  const std::vector<std::int64_t> starts =
      sg::randint(0, std::ssize(text) - s.model.context, s.global_batch,
                  {.device = sg::Device::cpu(), .generator = &generator})
          .to_vector<std::int64_t>();
  const Share mine = share_of(s.global_batch, world);
  sg::Tensor total = sg::zeros({}, {.dtype = sg::DType::Float64});
  for (std::int64_t part = 0; part < std::min(s.accum, mine.count); ++part) {
    const Share micro = share_of(mine, part, s.accum);
    const GptLoss terms = gpt_loss(
        model, windows(text, std::span(starts).subspan(micro.first, micro.count), s.model.context),
        s.grad_penalty > 0);
    const sg::Tensor loss =
        s.grad_penalty > 0 ? terms.prediction + s.grad_penalty * terms.penalty : terms.prediction;
    // Gradients are averaged over ranks, whose shares may differ in size.
    (loss * world.size() / s.global_batch).backward();
    total = total + loss.detach();
  }
  return world.all_reduce(total).item<double>() / static_cast<double>(s.global_batch);
}

/// The mean loss of every byte of the text but its first.
double evaluate(const Gpt& model, std::string_view text, const Settings& s, sg::World& world) {
  const sg::NoGrad unrecorded;
  const std::int64_t length = s.model.context;
  const std::int64_t targets = std::ssize(text) - 1;
  const std::int64_t batch =
      (share_of({0, s.global_batch}, 0, world.size()).count - 1) / s.accum + 1;
  sg::Tensor total = sg::zeros({}, {.dtype = sg::DType::Float64});
  const auto add = [&](const std::vector<std::int64_t>& starts, std::int64_t size) {
    total = total + gpt_loss(model, windows(text, starts, size)).prediction * size;
  };
  const Share mine = share_of(targets / length, world);
  for (std::int64_t first = 0; first < mine.count; first += batch) {
    std::vector<std::int64_t> starts;
    for (std::int64_t i = first; i < std::min(first + batch, mine.count); ++i) {
      starts.push_back((mine.first + i) * length);
    }
    add(starts, length);
  }
  const std::int64_t rest = targets % length;
  if (rest > 0 && world.rank() == world.size() - 1) add({targets - rest}, rest);
  return world.all_reduce(total).item<double>() / static_cast<double>(targets);
}

/// Text drawn from the model. Only the calling rank computes, while the others serve it.
std::string sample(const Gpt& model, std::uint64_t seed) {
  const sg::NoGrad unrecorded;
  sg::Generator generator{seed + 1};
  std::vector<std::int64_t> ids{'\n'};
  std::string text;
  for (int i = 0; i < kSampleBytes; ++i) {
    if (std::ssize(ids) > model.config().context) ids.erase(ids.begin());
    const sg::Tensor logits =
        model(sg::from_vector(ids).unsqueeze(0))[0][-1].to(sg::DType::Float32);
    // Adding Gumbel noise makes the largest logit a draw from their softmax.
    const sg::Tensor noise = -sg::log(-sg::log(sg::rand_like(logits, {.generator = &generator})));
    const std::int64_t id = ids.emplace_back((logits / 0.8 + noise).argmax().item<std::int64_t>());
    text += id == '\n' || id == '\t' || (id >= ' ' && id < 0x7f) ? static_cast<char>(id) : '?';
  }
  return text;
}

sg::optim::AdamW make_optimizer(const sg::Parameters& parameters, double lr) {
  sg::Parameters matrices, others;
  for (const auto& [name, tensor] : parameters)
    (tensor.dim() > 1 ? matrices : others).add(name, tensor);
  sg::optim::AdamW optimizer(matrices, {.lr = lr, .betas = {0.9, 0.99}, .weight_decay = 0.1});
  optimizer.add_param_group(others, {.lr = lr, .betas = {0.9, 0.99}, .weight_decay = 0});
  return optimizer;
}

void train(const Settings& s, sg::World& world) {
  const std::string corpus = read_corpus(s);
  const std::string_view training =
      std::string_view(corpus).substr(0, corpus.size() - corpus.size() / 10);
  const std::string_view held_out = std::string_view(corpus).substr(training.size());

  sg::manual_seed(s.seed);
  Gpt model(s.model);
  if (s.dtype == "bf16") model.to(sg::DType::BFloat16);
  const sg::Parameters parameters = model.parameters();
  sg::shard(parameters, world,
            {.unit_bytes = model.block_bytes(), .gather_budget = s.gather_budget});
  sg::optim::AdamW optimizer = make_optimizer(parameters, s.lr);
  Metrics metrics(world, s.metrics);
  say(world, "{} parameters, {} bytes to train on, {} held out", parameters.numel(),
      training.size(), held_out.size());

  {
    Progress progress(world, 0, s.steps, static_cast<double>(s.global_batch * s.model.context),
                      "tokens");
    for (std::int64_t step = 0; step < s.steps; ++step) {
      optimizer.zero_grad();
      const double loss = accumulate(model, training, step, s, world);
      if (!std::isfinite(loss)) {
        throw sg::Error(fmt::format("the loss is {} at step {}; lower --lr", loss, step + 1));
      }
      if (s.clip > 0) sg::nn::clip_grad_norm_(parameters, s.clip);
      optimizer.set_lr(s.lr * schedule(step, s.steps, kWarmUpSteps));
      optimizer.step();
      const double step_ms = progress.step(step + 1, loss);
      metrics.write({{"step", step + 1}, {"loss", loss}, {"step_ms", step_ms}});
    }
  }

  model.eval();
  const double val_loss = evaluate(model, held_out, s, world);
  metrics.write({{"val_loss", val_loss}});
  say(world, "held-out loss {:.4f}", val_loss);
  if (world.rank() == 0) say(world, "sample:\n{}", sample(model, s.seed));
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings settings;
  samples::Flags flags("Trains a GPT-2-shaped model on the bytes of a text file.");
  samples::declare(flags, settings);
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::train(settings, world); });
}
