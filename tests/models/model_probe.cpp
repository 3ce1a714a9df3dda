// shardgrad's side of scripts/dev/compare_transformers.py.

#include <fstream>
#include <iostream>
#include <iterator>

#include "tests/models/support/probe.h"

namespace sg = shardgrad;

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: model_probe MODEL WORK\n";
    return 2;
  }
  const std::filesystem::path model = argv[1], work = argv[2];
  sg::World world;
  sg::Parameters results = testing::probe(model, work, work, world);
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(model);
  for (int i = 0; std::ifstream file{work / ("text-" + std::to_string(i))}; ++i) {
    const std::string text(std::istreambuf_iterator<char>(file), {});
    results.add("ids." + std::to_string(i), sg::from_vector(tokenizer.encode(text)));
  }
  sg::save(results, work / "results.safetensors");
}
