// Times a sharded training step of GPT-2 on GPUs. gpt2.py does the same in PyTorch.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "corpus/language_model.h"
#include "trainers/gpt2_shape.h"

namespace {

namespace sg = shardgrad;

constexpr int kWarmUpSteps = 3;
constexpr int kSteps = 11;

void measure(sg::World& world, std::string_view precision, std::int64_t batch,
             std::int64_t length) {
  sg::set_allow_tf32(precision == "tf32");
  const sg::DType dtype = precision == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  const auto model = sg::models::CausalLM::from_config(samples::Gpt2Shape().json(),
                                                       {.dtype = dtype, .dropout = 0});
  sg::shard(model.parameters(), world, {.unit_bytes = samples::block_bytes(model)});
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
  sg::reset_peak_memory();

  std::vector<double> times;
  for (int step = -kWarmUpSteps; step < kSteps; ++step) {
    const sg::Tensor ids = sg::randint(0, model.config().vocab_size, {batch, length + 1});
    sg::synchronize();
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    model.loss(ids, ids).backward();
    optimizer.step();
    sg::synchronize();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    if (step >= 0) times.push_back(time.count());
  }
  std::sort(times.begin(), times.end());
  if (world.rank() != 0) return;
  fmt::print("shardgrad  {:7}  {} x {:4} tokens  {:7.1f} ms  {:6} MiB\n", precision, batch, length,
             times[kSteps / 2], sg::memory_stats().peak_allocated_bytes >> 20);
}

}  // namespace

int main() {
  try {
    sg::World world({.device = sg::DeviceType::Cuda});
    for (const char* precision : {"float32", "tf32", "bf16"}) {
      measure(world, precision, 2, 128);
      measure(world, precision, 8, 1024);
    }
  } catch (const sg::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
