// Continues a text with a language model from a Hugging Face folder, or from train_gpt's --out.

#include <cerrno>
#include <cstring>
#include <random>

#include "corpus/language_model.h"
#include "job/job.h"
#include "job/refuse.h"
#include "text/unicode.h"
#include "trainers/commands.h"

namespace samples {
namespace {

struct Settings {
  std::string model, adapter, prompt, dtype = "float32";
  std::int64_t tokens = 100, top_k = 0, seed = 0;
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
                           std::int64_t context) {
  const std::int64_t room = context + 1 - prompt;  // The last token is not read again.
  if (s.forget_oldest || s.tokens <= room) return s.tokens;
  if (room > 0 && !flags.given("--tokens")) return room;
  refuse(
      "a prompt of {} tokens and {} new ones do not fit the model's context of {}; shorten the "
      "prompt, lower --tokens, or give --forget-oldest",
      prompt, s.tokens, context);
}

void generate(const Flags& flags, const Settings& s, sg::World& world) {
  if (flags.given("--adapter") && s.adapter.empty()) refuse("--adapter is empty; give a folder");
  if (s.top_p == 0) refuse("--top-p is 0, which leaves no token; raise it");
  const sg::DType dtype = s.dtype == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  LanguageModel language = LanguageModel::from_pretrained(s.model, {.dtype = dtype});
  sg::models::CausalLM& model = language.model;
  if (!s.adapter.empty()) model.load_adapter(s.adapter);
  if (utf8_prefix(s.prompt) < s.prompt.size()) refuse("--prompt is not valid UTF-8");
  const Ids prompt = language.encode_prompt(s.prompt);
  require_vectors(prompt, model, language.tokenizer, "--prompt");
  const std::int64_t tokens =
      tokens_to_add(flags, s, std::ssize(prompt), model.config().max_position_embeddings);
  const auto bytes = static_cast<double>(model.parameters().numel() * sg::element_size(dtype));
  require_memory(bytes / world.size(), "run it on more hosts", world);
  sg::shard(model.parameters(), world,
            {.unit_bytes = block_bytes(model), .gather_budget = s.gather_budget});
  if (world.rank() != 0) return;  // The others serve its gathers until the job ends.

  print(s.prompt);
  language.continue_text(
      prompt,
      {.max_new_tokens = tokens,
       .temperature = s.temperature,
       .top_k = s.top_k,
       .top_p = s.top_p,
       .seed = flags.given("--seed") ? static_cast<std::uint64_t>(s.seed) : std::random_device()(),
       .forget_oldest = s.forget_oldest},
      print);
  std::fputc('\n', stderr);
}

}  // namespace

int generate_command(int argc, char** argv) {
  Settings s;
  Flags flags("Prints a prompt and a language model's continuation of it, and nothing else.");
  flags.text("--model", s.model, "A Hugging Face folder, or the --out of training", true);
  flags.text("--adapter", s.adapter, "A PEFT folder, or the --out of training with --lora-rank");
  flags.text("--prompt", s.prompt, "The text to continue");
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
