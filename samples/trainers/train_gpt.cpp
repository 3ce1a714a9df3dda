// Trains a GPT-2-shaped model on the bytes of a text file, or fine-tunes a Hugging Face GPT-2.

#include <algorithm>
#include <span>

#include "job/limits.h"
#include "job/refuse.h"
#include "models/sampling.h"
#include "text/plumbing.h"
#include "trainers/memory_plan.h"

namespace samples {
namespace {

using Tokens = std::span<const Token>;

struct Settings : TrainingSettings {
  std::int64_t layers = 4, width = 128, heads = 4;
};

void declare(Flags& flags, Settings& s) {
  flags.text("--data", s.data, "A text file, whose last tenth is held out", true);
  flags.text("--model", s.model, "A Hugging Face GPT-2 folder to fine-tune, with its tokenizer");
  flags.integer("--layers", s.layers, "Transformer blocks", 1, kMostLayers);
  flags.integer("--width", s.width, "The width of the residual stream", 1, kMostSize);
  flags.integer("--heads", s.heads, "Attention heads, which must divide the width", 1, kMostSize);
  flags.integer("--seq-len", s.seq_len, "Tokens in a sequence", 1, kMostSize);
  flags.number("--dropout", s.dropout, "The probability of dropout", 0, 1);
  flags.number("--grad-penalty", s.grad_penalty,
               "The weight of each sequence's squared gradient norm for its input embeddings");
  s.declare(flags);
}

/// The model that the flags ask for. A pretrained one changes some of their defaults.
GptSource choose_model(const Flags& flags, Settings& s) {
  if (s.model.empty()) return {.config = {256, s.seq_len, s.layers, s.width, s.heads, s.dropout}};
  for (const char* flag : {"--layers", "--width", "--heads"}) {
    if (flags.given(flag)) refuse("{} cannot be given with --model, which has its own shape", flag);
  }
  GptSource source = GptSource::read(s.model);
  source.config.dropout = s.dropout;
  if (!flags.given("--lr")) s.lr = 5e-5;
  s.fit_to_context(flags, source.config.context);
  return source;
}

std::vector<Token> read_corpus(const ByteBpe& tokenizer, const Settings& s) {
  std::vector<Token> corpus =
      tokenizer.encode(read_text(s.data, tokenizer.bytewise() ? Foreign::Keep : Foreign::Refuse));
  if (corpus.empty()) refuse("{} is empty", s.data);
  const std::int64_t size = std::ssize(corpus);
  if (size - size / 10 <= s.seq_len || size / 10 < 2) {
    refuse("{} is too short: its {} tokens do not give a sequence of {} and a tenth to hold out",
           s.data, size, s.seq_len);
  }
  return corpus;
}

/// The ids of [starts, length + 1].
sg::Tensor windows(Tokens text, std::span<const std::int64_t> starts, std::int64_t length) {
  std::vector<std::int64_t> ids;
  for (const std::int64_t start : starts) {
    ids.insert(ids.end(), text.begin() + start, text.begin() + start + length + 1);
  }
  return sg::from_vector(ids, {std::ssize(starts), length + 1});
}

BatchLoss draw_batch(const Gpt& model, Tokens text, std::int64_t step, const Settings& s) {
  sg::Generator generator{static_cast<std::uint64_t>(s.seed), static_cast<std::uint64_t>(step)};
  std::vector<std::int64_t> starts =
      sg::randint(0, std::ssize(text) - s.seq_len, s.global_batch,
                  {.device = sg::Device::cpu(), .generator = &generator})
          .to_vector<std::int64_t>();
  return [&model, text, &s, starts = std::move(starts)](Share rows) {
    const GptLoss terms =
        gpt_loss(model, windows(text, std::span(starts).subspan(rows.first, rows.count), s.seq_len),
                 s.grad_penalty > 0);
    return s.grad_penalty > 0 ? terms.prediction + s.grad_penalty * terms.penalty
                              : terms.prediction;
  };
}

/// The mean loss of every token of the text but its first.
double held_out_loss(const Gpt& model, Tokens text, const Settings& s, sg::World& world) {
  const sg::NoGrad unrecorded;
  const std::int64_t length = s.seq_len;
  const std::int64_t targets = std::ssize(text) - 1;
  const std::int64_t batch = s.micro_batch(world);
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
std::string sample(const Gpt& model, const GptSource& source, std::uint64_t seed) {
  std::string text;
  const SamplingOptions options{source.tokenizer.bytewise() ? 300 : 40, 0.8, seed + 1};
  continue_text(model, source, "", options, [&](std::string_view more) { text += more; });
  const auto is_control = [](unsigned char c) {
    return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f;
  };
  std::replace_if(text.begin(), text.end(), is_control, '?');
  return text;
}

Activations activations_of(const GptConfig& config, const Settings& s, const sg::World& world) {
  const bool penalised = s.grad_penalty > 0;
  const double tokens = static_cast<double>(s.micro_batch(world)) * static_cast<double>(s.seq_len);
  Activations all =
      block_activations({config.layers, config.width, config.hidden_width(), tokens}, penalised, s);

  // See linear_cross_entropy in the manual.
  constexpr double kBlockLogits = 0x1p24;
  const auto size = static_cast<double>(sg::element_size(s.parameter_dtype()));
  const auto classes = static_cast<double>(config.vocabulary);
  if (tokens * classes <= kBlockLogits) {
    all.kept += tokens * classes * size * (penalised ? 7 : 2);
    return all;
  }
  const auto width = static_cast<double>(config.width);
  if (width <= 2 * tokens) all.kept += 4 * classes * width;
  all.passing = std::max(all.passing, 4 * kBlockLogits * (penalised ? 2.5 : 2));
  return all;
}

void run(const Flags& flags, Settings s, sg::World& world) {
  GptSource source = choose_model(flags, s);
  source.config.recompute = s.recompute;
  const std::vector<Token> corpus = read_corpus(source.tokenizer, s);
  const Tokens training = Tokens(corpus).first(corpus.size() - corpus.size() / 10);
  const Tokens held_out = Tokens(corpus).subspan(training.size());

  sg::manual_seed(s.seed);
  Gpt model(source.config);
  model.to(s.parameter_dtype());
  say(world, "{} parameters, {} tokens to train on, {} held out", model.parameters().numel(),
      training.size(), held_out.size());

  const GptConfig& config = source.config;
  const std::string_view bytes(reinterpret_cast<const char*>(corpus.data()),
                               corpus.size() * sizeof(Token));
  const Task task{
      .parameters = model.parameters(),
      .block_bytes = model.block_bytes(),
      .files = source.files(s.parameter_dtype()),
      .identity = {{"--data", fmt::format("{} tokens {}", corpus.size(), checksum(bytes))},
                   {"--layers", std::to_string(config.layers)},
                   {"--width", std::to_string(config.width)},
                   {"--heads", std::to_string(config.heads)},
                   {"--dropout", fmt::format("{}", s.dropout)}},
      .items = static_cast<double>(s.global_batch) * static_cast<double>(s.seq_len),
      .unit = "tokens",
      .activations = activations_of(config, s, world),
      .load_pretrained = [&] { load_pretrained(model, s.model); },
      .batch = [&](std::int64_t step) { return draw_batch(model, training, step, s); },
      .evaluate =
          [&](Metrics& metrics) {
            model.eval();
            const double val_loss = held_out_loss(model, held_out, s, world);
            metrics.write({{"val_loss", val_loss}});
            say(world, "held-out loss {:.4f}", val_loss);
            if (world.rank() == 0) say(world, "sample:\n{}", sample(model, source, s.seed));
          }};
  train(task, s, world);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  return samples::run_trainer(
      argc, argv, "Trains a GPT-2-shaped model on the bytes of a text file, or fine-tunes a GPT-2.",
      samples::declare, samples::run);
}
