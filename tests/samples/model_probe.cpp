// shardgrad's side of scripts/dev/compare_transformers.py.

#include "job/job.h"
#include "models/pretrained.h"
#include "tests/samples/support/probe.h"
#include "text/plumbing.h"

namespace {

template <class Tokenizer>
void tokenise(const Tokenizer& tokenizer, const std::filesystem::path& work) {
  const samples::Json texts = samples::read_json(work / "texts.json").at("texts");
  samples::Json ids;
  for (const samples::Json& text : texts) ids.push_back(tokenizer.encode(text.get<std::string>()));
  shardgrad::save_bytes(ids.dump(), work / "ids.json");
}

void run(const std::filesystem::path& model, const std::filesystem::path& work,
         shardgrad::World& world) {
  if (world.rank() == 0) {
    testing::is_classifier(model) ? tokenise(samples::WordPiece(model), work)
                                  : tokenise(samples::ByteBpe(model), work);
  }
  shardgrad::save(testing::probe(model, work / "inputs.safetensors", work / "exported", world),
                  work / "results.safetensors");
}

}  // namespace

int main(int argc, char** argv) {
  std::string model, work;
  samples::Flags flags("Writes what shardgrad computes, for scripts/dev/compare_transformers.py.");
  flags.text("--model", model, "A Hugging Face folder", true);
  flags.text("--work", work, "The folder of the inputs and the results", true);
  return samples::run_job(argc, argv, flags, [&](auto& world) { run(model, work, world); });
}
