// Times a sharded training step of a language model. pytorch_bench.py does the same in PyTorch.

#include <chrono>

#include "../language_models.h"
#include "../median.h"
#include "corpus/language_model.h"
#include "job/job.h"

namespace samples {
namespace {

constexpr std::int64_t kWarmUpSteps = 3;

struct Workload {
  std::string config;
  sg::DType dtype;
  std::int64_t rows, tokens;
  double penalty = 0;
};

struct Settings {
  std::string workload;
  std::int64_t steps = 11;
  bool small = false;
};

Workload workload_of(const Settings& s) {
  const auto depth = [&](int layers) { return s.small ? 1 : layers; };
  if (s.workload == "gpt2") {
    return {fmt::format(R"({{"model_type": "gpt2", "n_layer": {}}})", depth(12)),
            sg::DType::BFloat16, 8, 1024};
  }
  if (s.workload == "llama") return {llama_config(depth(30)), sg::DType::Float32, 8, 512};
  return {llama_config(depth(8)), sg::DType::Float32, 1, 2048, 0.1};
}

void measure(const Settings& s, sg::World& world) {
  const Workload work = workload_of(s);
  const sg::Dims batch = s.small ? sg::Dims{1, 17} : sg::Dims{work.rows, work.tokens + 1};
  sg::set_allow_tf32(true);
  const auto model =
      sg::models::CausalLM::from_config(work.config, {.dtype = work.dtype, .dropout = 0});
  sg::shard(model.parameters(), world, {.unit_bytes = block_bytes(model)});
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});

  std::vector<double> times;
  for (std::int64_t step = -kWarmUpSteps; step < s.steps; ++step) {
    if (step == 0) sg::reset_peak_memory();
    const sg::Tensor ids = sg::randint(0, model.config().vocab_size, batch);
    sg::synchronize();
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    penalised_loss(model, ids, work.penalty).backward();
    optimizer.step();
    sg::synchronize();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    if (step >= 0) times.push_back(time.count());
  }
  say(world, "{:14} {:17} {:8.1f} ms {:6} MiB {:10} parameters", s.workload, "shardgrad",
      median(times), sg::memory_stats().peak_allocated_bytes >> 20, model.parameters().numel());
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags("Prints a training step's median time, and the peak of memory in use.");
  flags.choice("workload", s.workload, "What to train", {"gpt2", "llama", "llama-penalty"}, true);
  flags.integer("--steps", s.steps, "Timed steps");
  flags.toggle("--small", s.small, "One layer and 16 tokens, to try the program out");
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::measure(s, world); });
}
