// Times greedy decoding, and prints one JSON line. decode.py sets it beside transformers'.

#include <fmt/ranges.h>
#include <shardgrad/models.h>

#include <chrono>

#include "job/job.h"
#include "median.h"

namespace samples {
namespace {

struct Settings {
  std::string model, prompt;
  std::int64_t tokens = 64;
};

void measure(const Settings& s, const sg::World& world) {
  using Clock = std::chrono::steady_clock;
  const auto model = sg::models::CausalLM::from_pretrained(s.model);
  const auto prompt = sg::models::Tokenizer::from_pretrained(s.model).encode(s.prompt);

  std::vector<double> milliseconds;
  Clock::time_point last = Clock::now();
  const auto note_time = [&](std::int64_t /*id*/) {
    const Clock::time_point before = std::exchange(last, Clock::now());
    milliseconds.push_back(std::chrono::duration<double, std::milli>(last - before).count());
  };
  const auto ids = model.generate(prompt, {.max_new_tokens = s.tokens,
                                           .temperature = 0,
                                           .eos_token_ids = std::vector<std::int64_t>(),
                                           .on_token = note_time});
  milliseconds.erase(milliseconds.begin());  // which is the prompt's
  say(world, R"({{"token_ms": {:.3f}, "ids": [{}]}})", median(milliseconds), fmt::join(ids, ", "));
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags("Times greedy decoding: the median time from one token to the next.");
  flags.text("--model", s.model, "A Hugging Face folder", true);
  flags.text("--prompt", s.prompt, "The text to continue", true);
  flags.integer("--tokens", s.tokens, "The tokens to add", 2);
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::measure(s, world); });
}
