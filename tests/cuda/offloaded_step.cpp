// A model that is larger than its GPU, on mocks that compute nothing.

#include <shardgrad/models.h>

#include "tests/cuda/gpu.h"

using namespace testing;

TEST_CASE("a step of Llama 3.2 1B with a penalty fits 8 GiB when it is offloaded", "[.]") {
  mock_faults().spare_bytes = std::size_t{8} << 30;
  sg::World world({.device = sg::DeviceType::Cuda});
  const auto model = sg::models::CausalLM::from_config(
      R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192,
          "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8,
          "tie_word_embeddings": true})",
      {.dtype = GENERATE(sg::DType::BFloat16, sg::DType::Float32), .recompute = true});
  sg::shard(model.parameters(), world, {.offload = sg::Offload::to_host()});
  sg::optim::AdamW optimizer(model.parameters());
  const sg::Tensor ids = sg::randint(0, model.config().vocab_size, {1, 2049});
  const auto step = [&] {
    const sg::Tensor x = model.embed(ids), loss = model.loss(x, ids);
    (loss + sg::grad(loss, {x}, {.create_graph = true})[0].square().sum()).backward();
    sg::nn::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
    optimizer.zero_grad();
  };
  sg::reset_peak_memory();
  step();  // The first two fill the allocator's cache.
  step();
  const MockCounts before = mock_counts();
  step();
  INFO("peak in MiB: " << (sg::memory_stats().peak_allocated_bytes >> 20)
                       << ", waits: " << mock_counts().host_waits - before.host_waits);
  const std::int64_t count = model.parameters().numel();
  CHECK(world.stats().offloaded_bytes >= static_cast<std::size_t>(12 * count));

  // Gathers and gradients cross the bus beside the kernels, and the host waits for none of them.
  CHECK(mock_counts().transfer_bytes - before.transfer_bytes > 16 * count);
  CHECK(mock_counts().host_waits == before.host_waits);
}
