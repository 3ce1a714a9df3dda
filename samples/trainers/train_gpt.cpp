// Trains a GPT-2-shaped model on the bytes of a file, or fine-tunes a Hugging Face language model.

#include <algorithm>

#include "corpus/corpus.h"
#include "job/limits.h"
#include "job/refuse.h"
#include "trainers/commands.h"
#include "trainers/gpt2_shape.h"
#include "trainers/lora.h"
#include "trainers/memory_plan.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

constexpr double kDefaultHoldOut = 0.1;

struct Settings : TrainingSettings {
  std::int64_t layers = 4, width = 128, heads = 4;
  double hold_out = kDefaultHoldOut;
  std::string packing = "on";
  DataSettings reading;
  LoraSettings lora;
};

void declare(Flags& flags, Settings& s) {
  flags.text("--data", s.data,
             "A text file, or JSON lines of text, of prompt and completion, or of segments", true);
  s.reading.declare(flags);
  flags.choice("--packing", s.packing, "Whether examples are packed into one row, or else padded",
               {"on", "off"});
  flags.text("--eval-data", s.eval_data,
             "A file like --data to test on, in place of a share of that");
  flags.number("--hold-out", s.hold_out, "The share of --data to test on, which may be 0", 0, 1);
  flags.text("--model", s.model, "A Hugging Face folder to fine-tune, with its tokenizer");
  s.lora.declare(flags);
  flags.integer("--layers", s.layers, "Transformer blocks", 1, kMostLayers);
  flags.integer("--width", s.width, "The width of the residual stream", 1, kMostSize);
  flags.integer("--heads", s.heads, "Attention heads, which must divide the width", 1, kMostSize);
  flags.integer("--seq-len", s.seq_len,
                "Tokens in a sequence; for examples, by default all that fit", 1, kMostSize);
  flags.number("--dropout", s.dropout, "The probability of dropout", 0, 1);
  flags.number("--grad-penalty", s.grad_penalty,
               "The weight of each sequence's squared gradient norm for its input embeddings");
  s.shares_sequences = true;
  flags.integer("--context-ranks", s.context_ranks,
                "Ranks that share each sequence, and so its activations", 1, kMostSize);
  s.declare(flags);
}

/// The model that the flags ask for. A pretrained one changes some of their defaults.
LanguageModel choose_model(const Flags& flags, Settings& s) {
  const sg::models::ModelOptions options{s.parameter_dtype(), s.dropout, s.recompute};
  if (s.model.empty()) {
    const Gpt2Shape shape{256, s.seq_len, s.layers, s.width, s.heads};
    return {sg::models::CausalLM::from_config(shape.json(), options),
            sg::models::Tokenizer::bytes()};
  }
  for (const char* flag : {"--layers", "--width", "--heads"}) {
    if (flags.given(flag)) refuse("{} cannot be given with --model, which has its own shape", flag);
  }
  LanguageModel language = LanguageModel::from_pretrained(s.model, options);
  if (!flags.given("--lr")) s.lr = s.lora.rank > 0 ? 2e-4 : 5e-5;
  s.seq_len = fit_to_context(flags, s.seq_len, language.model.config().max_position_embeddings);
  return language;
}

TokenFile read_tokens(const LanguageModel& language, const RunIdentity& begun, const Settings& s,
                      sg::World& world) {
  DataFormat format = s.reading.data_format();
  // A run that began on a file as plain text goes on so, whatever the file looks like.

  if (format == DataFormat::Detect && !begun.empty() && !begun.contains("--data-format")) {
    format = DataFormat::Text;
  }
  return tokenise(s.data, format, language, s.resume ? s.out / fs::path(kTokensFile) : "", world);
}

void require_enough(const Corpus& training, const Corpus& held_out, const Settings& s) {
  if (training.items() == 0) refuse("--hold-out {} leaves nothing to train on", s.hold_out);
  if (!s.eval_data.empty() && held_out.size() == 0) {
    refuse("{} is too short: it has one token, and none to predict", s.eval_data);
  }
  if (s.eval_every > 0 && held_out.size() == 0) {
    refuse("nothing of {} is held out for --eval-every; raise --hold-out", s.data);
  }
  if (training.has_examples()) return;
  if (training.items() <= s.seq_len || (s.hold_out > 0 && held_out.size() == 0)) {
    refuse("{} is too short: its {} tokens do not give a sequence of {}{}", s.data,
           training.items() + (s.eval_data.empty() ? held_out.items() : 0), s.seq_len,
           s.hold_out > 0 ? " and a part to hold out; lower --seq-len, or give --hold-out 0"
                          : "; lower --seq-len");
  }
}

RunIdentity identity_of(const sg::models::CausalLM& model, const TokenHeader& data,
                        const Settings& s, sg::World& world) {
  const sg::models::ModelConfig& config = model.config();
  RunIdentity identity{
      {"--data", fmt::format("{} tokens {}", data.tokens, data.content.text())},
      {"--data-format", data.json_lines != 0 ? "jsonl" : ""},
      {"--long-examples", s.reading.long_examples == "refuse" ? "" : s.reading.long_examples},
      {"--hold-out", s.hold_out == kDefaultHoldOut ? "" : fmt::format("{}", s.hold_out)},

      {"--layers", std::to_string(config.num_hidden_layers)},
      {"--width", std::to_string(config.hidden_size)},
      {"--heads", std::to_string(config.num_attention_heads)},
      {"--dropout", fmt::format("{}", s.dropout)}};
  // Any other run's checkpoint has all of the weights.
  if (s.lora.rank > 0 && !s.out.empty() && !s.dry_run) {
    identity["--model"] = base_identity(s.model, world);
  }
  return identity;
}

std::vector<Sequence> rows_at(std::span<const std::int64_t> numbers, const auto& all) {
  std::vector<Sequence> rows(numbers.size());
  std::transform(numbers.begin(), numbers.end(), rows.begin(), [&](auto i) { return all[i]; });
  return rows;
}

StepBatch draw_batch(const sg::models::CausalLM& model, Corpus& corpus, std::int64_t step,
                     const Settings& s) {
  std::vector<Sequence> all = corpus.draw(step, s.global_batch, s.seed);
  // The trainer divides by the rows, which makes this the mean over the whole batch's tokens.
  const LossOptions options{static_cast<double>(counted(all)) / static_cast<double>(s.global_batch),
                            s.grad_penalty, s.packing == "on"};
  StepBatch batch;
  for (const Sequence& row : all) {
    batch.costs.push_back(options.packs ? std::ssize(row.ids) : 1);
    batch.tokens += row.inputs();
  }
  batch.loss = [&model, options, all = std::move(all)](const RowNumbers& rows) {
    return summed_loss(model, rows_at(rows, all), options);
  };
  return batch;
}

Score score(const sg::models::CausalLM& model, const Corpus& corpus,
            std::span<const std::int64_t> numbers) {
  const std::vector<Sequence> rows = rows_at(numbers, corpus);
  return {static_cast<double>(counted(rows)), summed_loss(model, rows).total.item<double>()};
}

/// Text drawn from the model, after the first example's prompt if there is one. Only the calling
/// rank computes, while the others serve it.
std::string sample(const LanguageModel& language, const Corpus& corpus, std::uint64_t seed) {
  Ids prompt = language.encode_prompt("");
  std::string text;
  if (corpus.has_examples()) {
    prompt.assign(corpus[0].ids.begin(), corpus[0].ids.begin() + corpus[0].given);
    text = language.tokenizer.decode(prompt);
  }
  language.continue_text(prompt,
                         {.max_new_tokens = language.is_bytewise() ? 300 : 40,
                          .temperature = 0.8,
                          .seed = seed + 1,
                          .forget_oldest = true},
                         [&](std::string_view more) { text += more; });
  const auto is_control = [](unsigned char c) {
    return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f;
  };
  std::replace_if(text.begin(), text.end(), is_control, '?');
  return text;
}

/// The most tokens in a micro-batch. Packed, it has an even share, and at worst an example more.
double micro_batch_tokens(const Corpus& corpus, const Settings& s, const sg::World& world) {
  const auto longest = static_cast<double>(corpus.longest());
  const double padded = static_cast<double>(s.micro_batch(world)) * longest;
  if (s.packing != "on") return padded;
  const double hands = static_cast<double>(s.teams(world)) * static_cast<double>(s.accum);
  return std::min(padded, corpus.most_tokens(s.global_batch) / hands + longest * (1 - 1 / hands));
}

Activations activations_of(const sg::models::ModelConfig& config, const Corpus& corpus,
                           const Settings& s, const sg::World& world) {
  const bool penalised = s.grad_penalty > 0;
  const double tokens = micro_batch_tokens(corpus, s, world) / static_cast<double>(s.context_ranks);
  Activations all = block_activations(config, tokens, penalised, s);

  // See linear_cross_entropy in the manual.
  constexpr double kBlockLogits = 0x1p24;
  const auto size = static_cast<double>(sg::element_size(s.parameter_dtype()));
  const auto classes = static_cast<double>(config.vocab_size);
  // The gradient overwrites the logits, but the CPU's kernel needs float32 copies of bfloat16.
  const double arrays = size < 4 && world.device() == sg::Device::cpu() ? 2 : 1;
  if (tokens * classes <= kBlockLogits) {
    all.kept += tokens * classes * size * (penalised ? 7 : arrays);
    return all;
  }
  const auto width = static_cast<double>(config.hidden_size);
  if (width <= 2 * tokens && s.lora.rank == 0) all.kept += 4 * classes * width;
  all.passing = std::max(all.passing, 4 * kBlockLogits * (penalised ? 2.5 : arrays));
  return all;
}

/// The run needs no copy of its tokens, so it goes on if there is no room for one.
void keep_tokens(const TokenFile& tokens, const fs::path& path) {
  try {
    tokens.keep_as(path);
  } catch (const sg::Error& error) {
    fmt::print(stderr, "{}; so --resume will tokenise the data again\n", error.what());
  }
}

void run(const Flags& flags, Settings s, sg::World& world) {
  const std::optional<sg::models::LoraOptions> adapter = s.lora.options(flags);
  if (world.size() % s.context_ranks != 0) {
    refuse("--context-ranks {} does not divide the number of ranks, which is {}", s.context_ranks,
           world.size());
  }
  if (!s.eval_data.empty()) {
    if (flags.given("--hold-out") && s.hold_out > 0) {
      refuse("give --eval-data or --hold-out, not both");
    }
    s.hold_out = 0;
  }
  sg::manual_seed(s.seed);
  LanguageModel language = choose_model(flags, s);
  sg::models::CausalLM& model = language.model;
  if (adapter) model.add_adapter(*adapter);
  model.share_sequences(world.team(static_cast<int>(s.context_ranks)));

  const RunIdentity begun = s.resume ? saved_identity(s.out) : RunIdentity{};
  // Dropout's masks follow the layout, so a run keeps the one that it began with.
  const bool notes_packing = begun.empty() || begun.contains("--packing");
  if (!begun.empty() && !flags.given("--packing")) {
    s.packing = notes_packing ? begun.at("--packing") : "off";
  }
  language.framing = Framing(language.tokenizer, !has_current_rules(begun));
  const TokenFile tokens = read_tokens(language, begun, s, world);
  s.seq_len = sequence_length(flags, s.seq_len, tokens, model.config());
  // An older run took the context without its rotary scaling.
  if (!has_current_rules(begun) && !flags.given("--seq-len") && begun.contains("--seq-len")) {
    s.seq_len = std::clamp<std::int64_t>(std::atoll(begun.at("--seq-len").c_str()), 1, s.seq_len);
  }
  Corpus training = corpus_of(tokens, s.data, s.seq_len, s.reading, world);
  std::optional<TokenFile> separate;
  if (!s.eval_data.empty()) {
    separate = tokenise(s.eval_data, s.reading.data_format(), language, {}, world);
  }
  const Corpus held_out = separate ? corpus_of(*separate, s.eval_data, s.seq_len, s.reading, world)
                                   : training.hold_out(s.hold_out);
  require_enough(training, held_out, s);
  const char* unit = training.has_examples() ? "examples" : "tokens";
  const sg::Parameters trained = adapter ? model.adapter_parameters() : model.parameters();
  say(world, "{} parameters{}, {} {} to train on, {} {}", model.parameters().numel(),
      adapter ? fmt::format(", of which the adapter has {}", trained.numel()) : "",
      training.items(), unit, held_out.items(),
      separate ? fmt::format("{} to test on", held_out.has_examples() ? "examples" : "tokens")
               : "held out");

  Files files = model.files();
  if (!adapter) files.insert(language.tokenizer.files().begin(), language.tokenizer.files().end());
  RunIdentity identity = identity_of(model, tokens.header(), s, world);
  identity.merge(samples::identity_of(adapter));
  if (notes_packing && training.has_examples()) identity["--packing"] = s.packing;
  if (has_current_rules(begun)) identity[kRulesKey] = "2";

  const HeldOut tests{.rows = held_out.size(),
                      .score = [&](auto rows) { return score(model, held_out, rows); }};
  const Task task{.model = model,
                  .trained = trained,
                  .files = files,
                  .identity = identity,
                  .items = static_cast<double>(s.global_batch) *
                           static_cast<double>(training.has_examples() ? 1 : s.seq_len),
                  .unit = unit,
                  .activations = activations_of(model.config(), training, s, world),
                  .batch = [&](std::int64_t step) { return draw_batch(model, training, step, s); },
                  .held_out = tests,
                  .stopped =
                      [&] {
                        if (world.rank() == 0) keep_tokens(tokens, s.out / fs::path(kTokensFile));
                      },
                  .finish =
                      [&] {
                        if (world.rank() == 0) {
                          say(world, "sample:\n{}", sample(language, training, s.seed));
                        }
                      }};
  train(task, s, world);
}

}  // namespace

int train_command(int argc, char** argv) {
  return run_trainer(
      argc, argv,
      "Trains a GPT-2-shaped model on the bytes of a file, or fine-tunes a language model.",
      declare, run);
}

}  // namespace samples
