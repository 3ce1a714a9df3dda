// Packed documents and batches of prompts on a GPU, against the CPU.

#include <shardgrad/models.h>

#include "tests/cuda/gpu.h"
#include "tests/samples/fixtures.h"

using namespace testing;

TEST_CASE("packed documents give the CPU's results", "[cublas]") {
  const char* name = GENERATE("gpt2", "mistral");
  const sg::Tensor places = sg::cat({sg::arange(5), sg::arange(30), sg::arange(2)}).unsqueeze(0);
  const auto results = [&](sg::Device device) {
    auto model = sg::models::CausalLM::from_pretrained(
        fixture(name), {.dtype = sg::DType::Float64, .recompute = true});
    model.to(device);
    const sg::Tensor ids = (7 * places + 1).to(device), input = model.embed(ids);
    const sg::Tensor loss = model.sequence_log_probs(input, ids, {}, places).square().mean();
    const sg::Tensor slope = sg::grad(loss, {input}, {.create_graph = true})[0];
    const sg::Tensor table = sg::grad(slope.square().sum(), model.parameters())[0];
    const sg::models::GenerateOptions greedy{.max_new_tokens = 4, .temperature = 0};
    return std::pair((table / table.norm()).to(sg::Device::cpu()),
                     model.generate_batch({{1, 2, 3, 4, 5, 6}, {9}}, greedy));
  };
  const auto expected = results(sg::Device::cpu()), found = results(last_gpu());
  // The rotary angles are float32, and their cosines differ in the last bit.
  CHECK(distance(found.first, expected.first) < 1e-6);
  CHECK(found.second == expected.second);
}
