// Times greedy decoding, and prints one JSON line. decode.py sets it beside transformers'.

#include <fmt/ranges.h>
#include <shardgrad/models.h>

#include <chrono>
#include <sstream>

#include "job/job.h"

namespace samples {
namespace {

struct Settings {
  std::string model, prompts;
  std::int64_t tokens = 64;
};

void measure(const Settings& s, const sg::World& world) {
  const auto model = sg::models::CausalLM::from_pretrained(s.model);
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(s.model);
  std::vector<std::vector<std::int64_t>> prompts;
  std::istringstream lines(s.prompts);
  for (std::string line; std::getline(lines, line);) prompts.push_back(tokenizer.encode(line));
  model.generate_batch(prompts, {.max_new_tokens = 1});  // which reads the weights

  const auto start = std::chrono::steady_clock::now();
  const auto drawn = model.generate_batch(
      prompts,
      {.max_new_tokens = s.tokens, .temperature = 0, .eos_token_ids = std::vector<std::int64_t>()});
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  say(world, R"({{"seconds": {:.4f}, "ids": {}}})", seconds.count(), drawn);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags("Times greedy decoding: a whole call, for a batch of prompts.");
  flags.text("--model", s.model, "A Hugging Face folder", true);
  flags.text("--prompts", s.prompts, "The texts to continue, one to a line", true);
  flags.integer("--tokens", s.tokens, "The tokens to add");
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::measure(s, world); });
}
