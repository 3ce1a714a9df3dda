// Continues a text with a language model from a Hugging Face folder, or from train_gpt's --out.

#include <cerrno>
#include <cstring>
#include <random>
#include <sstream>

#include "corpus/continuation.h"
#include "corpus/language_model.h"
#include "corpus/records.h"
#include "job/job.h"
#include "job/refuse.h"
#include "text/json.h"
#include "text/unicode.h"
#include "trainers/commands.h"

namespace samples {
namespace {

struct Settings {
  std::string model, adapter, prompt, prompts, dtype = "float32";
  std::int64_t tokens = 100, top_k = 0, seed = 0, batch = 8;
  double temperature = 0.8, top_p = 1;
  std::optional<std::size_t> gather_budget;
  bool forget_oldest = false;
};

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    refuse("cannot write the text: {}", std::strerror(errno));
  }
}

/// The default --tokens is cut to what fits the context, and a given one must fit.
std::int64_t tokens_to_add(const Flags& flags, const Settings& s, std::int64_t prompt,
                           std::int64_t context, const std::string& place) {
  const std::int64_t room = context + 1 - prompt;  // The last token is not read again.
  if (s.forget_oldest || s.tokens <= room) return s.tokens;
  if (room > 0 && !flags.given("--tokens")) return room;
  refuse(
      "{}: a prompt of {} tokens and {} new ones do not fit the model's context of {}; shorten the "
      "prompt, lower --tokens, or give --forget-oldest",
      place, prompt, s.tokens, context);
}

/// A text to continue.
struct Prompt {
  std::string text;
  Ids ids;
  std::int64_t tokens;  ///< The most to add.
};

std::vector<Prompt> read_prompts(const Flags& flags, const Settings& s,
                                 const LanguageModel& language) {
  std::vector<Prompt> prompts;
  const auto add = [&](const std::string& text, const std::string& place) {
    const Ids ids = language.encode_prompt(text);
    require_vectors(ids, language.model, language.tokenizer, place);
    prompts.push_back({text, ids,
                       tokens_to_add(flags, s, std::ssize(ids),
                                     language.model.config().max_position_embeddings, place)});
  };
  if (!flags.given("--prompts")) {
    if (utf8_prefix(s.prompt) < s.prompt.size()) refuse("--prompt is not valid UTF-8");
    add(s.prompt, "--prompt");
    return prompts;
  }
  std::istringstream lines(sg::models::read_text(s.prompts));
  std::int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string place = fmt::format("{}, line {}", s.prompts, ++number);
    if (!trimmed(line).empty()) add(prompt_in(trimmed(line), place), place);
  }
  if (prompts.empty()) refuse("{} has no prompts", s.prompts);
  return prompts;
}

/// Prints a JSON line for each prompt. A batch ends before one that has room for other tokens.
void continue_all(const LanguageModel& language, std::span<const Prompt> prompts,
                  sg::models::GenerateOptions options, std::int64_t most) {
  while (!prompts.empty()) {
    options.max_new_tokens = prompts[0].tokens;
    std::vector<Ids> batch;
    for (const Prompt& prompt : prompts) {
      if (std::ssize(batch) == most || prompt.tokens != options.max_new_tokens) break;
      batch.push_back(prompt.ids);
    }
    for (const Ids& drawn : language.model.generate_batch(batch, options)) {
      std::string text;
      Continuation continuation(language.tokenizer, prompts[0].ids,
                                [&](std::string_view more) { text += more; });
      for (const std::int64_t id : drawn) continuation.feed(id);
      continuation.finish();
      print(nlohmann::ordered_json{{"prompt", prompts[0].text}, {"completion", text}}.dump() +
            "\n");
      prompts = prompts.subspan(1);
    }
  }
}

void generate(const Flags& flags, const Settings& s, sg::World& world) {
  if (flags.given("--adapter") && s.adapter.empty()) refuse("--adapter is empty; give a folder");
  if (flags.given("--prompts") && flags.given("--prompt")) {
    refuse("give --prompt or --prompts, not both");
  }
  if (s.top_p == 0) refuse("--top-p is 0, which leaves no token; raise it");
  const sg::DType dtype = s.dtype == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  LanguageModel language = LanguageModel::from_pretrained(s.model, {.dtype = dtype});
  const sg::models::CausalLM& model = language.model;
  if (!s.adapter.empty()) language.load_adapter(s.adapter);
  // Only rank 0 generates, and only it may have standard input.
  const std::vector<Prompt> prompts =
      world.rank() == 0 ? read_prompts(flags, s, language) : std::vector<Prompt>();
  const auto bytes = static_cast<double>(model.parameters().numel() * sg::element_size(dtype));
  require_memory(bytes / world.size(), "run it on more hosts", world);
  sg::shard(model.parameters(), world,
            {.unit_bytes = block_bytes(model), .gather_budget = s.gather_budget});
  if (world.rank() != 0) return;  // The others serve its gathers until the job ends.

  sg::models::GenerateOptions options{.max_new_tokens = prompts[0].tokens,
                                      .temperature = s.temperature,
                                      .top_k = s.top_k,
                                      .top_p = s.top_p,
                                      .forget_oldest = s.forget_oldest};
  if (flags.given("--seed")) options.seed = s.seed;
  sg::manual_seed(std::random_device()());
  if (flags.given("--prompts")) return continue_all(language, prompts, options, s.batch);
  print(s.prompt);
  language.continue_text(prompts[0].ids, options, print);
  std::fputc('\n', stderr);
}

}  // namespace

int generate_command(int argc, char** argv) {
  Settings s;
  Flags flags("Prints a prompt and a language model's continuation of it, and nothing else.");
  flags.text("--model", s.model, "A Hugging Face folder, or the --out of training", true);
  flags.text("--adapter", s.adapter, "A PEFT folder, or the --out of training with --lora-rank");
  flags.text("--prompt", s.prompt, "The text to continue");
  flags.text("--prompts", s.prompts,
             "JSON lines that each have a prompt; it prints them with their completions");
  flags.integer("--batch", s.batch, "How many of --prompts to continue at once");
  flags.integer("--tokens", s.tokens, "The most tokens to add", 0);
  flags.number("--temperature", s.temperature, "0 always takes the likeliest token", 0, 1e6);
  flags.integer("--top-k", s.top_k, "Draw from this many of the likeliest tokens; 0 for all", 0);
  flags.number("--top-p", s.top_p, "Draw from the likeliest tokens that add up to this", 0, 1);
  flags.choice("--dtype", s.dtype, "The type of the model's weights", {"float32", "bf16"});
  flags.integer("--seed", s.seed, "Decides the draws, which otherwise differ on each run", 0);
  flags.toggle("--forget-oldest", s.forget_oldest,
               "Let the text outgrow the context, of which the model then forgets the older half");
  flags.bytes("--gather-budget", s.gather_budget, "Gathered parameters to keep, such as 1GiB");
  return run_job(argc, argv, flags, [&](auto& world) { generate(flags, s, world); });
}

}  // namespace samples
