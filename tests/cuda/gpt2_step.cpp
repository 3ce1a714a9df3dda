// A whole step of GPT-2, on mocks that compute nothing.

#include <shardgrad/models.h>

#include "tests/cuda/gpu.h"

using namespace testing;

TEST_CASE("a step of GPT-2 takes no slow product, with a penalty or without", "[.]") {
  sg::World world({.device = sg::DeviceType::Cuda});
  const auto model = sg::models::CausalLM::from_config(
      R"({"model_type": "gpt2"})", {.dtype = sg::DType::BFloat16, .dropout = 0});
  sg::shard(model.parameters(), world);
  sg::optim::AdamW optimizer(model.parameters());
  const sg::Tensor ids = sg::randint(0, model.config().vocab_size, {8, 1025});
  for (const bool penalised : {false, true}) {
    optimizer.zero_grad();
    sg::Tensor loss = model.loss(ids, ids);
    if (penalised) {
      const sg::Tensor table = model.parameters()["transformer.wpe.weight"];
      loss = loss + sg::grad(loss, {table}, {.create_graph = true})[0].square().sum();
    }
    loss.backward();
    optimizer.step();
  }
  CHECK(mock_counts().unaligned_products == 0);
  CHECK(mock_counts().blocked_calls == 0);
}
