// Continues a text with a GPT-2 from a Hugging Face folder, or from train_gpt's --out.

#include <cerrno>
#include <cstring>

#include "job/job.h"
#include "job/refuse.h"
#include "models/sampling.h"

namespace samples {
namespace {

struct Settings {
  std::string model, prompt;
  std::int64_t tokens = 100, seed = 0;
  double temperature = 0.8;
  std::optional<std::size_t> gather_budget;
};

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    refuse("cannot write the text: {}", std::strerror(errno));
  }
}

void generate(const Settings& s, sg::World& world) {
  const GptSource source = GptSource::read(s.model);
  const std::int64_t length = std::ssize(source.tokenizer.encode(s.prompt));
  Gpt model(source.config);
  model.eval();
  require_memory(4 * source.config.parameters() / world.size(), "run it on more hosts", world);
  sg::shard(model.parameters(), world,
            {.unit_bytes = model.block_bytes(), .gather_budget = s.gather_budget});
  load_pretrained(model, s.model);
  if (world.rank() != 0) return;  // The others serve its gathers until the job ends.

  if (length > source.config.context) {
    fmt::print(stderr, "the model sees the last {} of the prompt's {} tokens\n",
               source.config.context, length);
  }
  print(s.prompt);
  continue_text(model, source, s.prompt,
                {s.tokens, s.temperature, static_cast<std::uint64_t>(s.seed)}, print);
  std::fputc('\n', stderr);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags("Prints a prompt and a GPT-2's continuation of it, and nothing else.");
  flags.text("--model", s.model, "A Hugging Face folder, or the --out of train_gpt", true);
  flags.text("--prompt", s.prompt, "The text to continue");
  flags.integer("--tokens", s.tokens, "The most tokens to add", 0);
  flags.number("--temperature", s.temperature, "0 always takes the likeliest token", 0, 1e6);
  flags.integer("--seed", s.seed, "Decides the draws", 0);
  flags.bytes("--gather-budget", s.gather_budget, "Gathered parameters to keep, such as 1GiB");
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::generate(s, world); });
}
