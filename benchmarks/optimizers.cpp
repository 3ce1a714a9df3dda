// Prints what a step of each optimizer costs on a sharded model, beside AdamW's.

#include <algorithm>
#include <chrono>

#include "job/job.h"

namespace sg = shardgrad;

namespace {

/// The median time of a step in seconds, with gradients that are reduced already.
double seconds_of(sg::optim::Optimizer&& optimizer, sg::World& world) {
  std::vector<double> times;
  for (int step = 0; step < 5; ++step) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    optimizer.step();
    sg::synchronize();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  samples::Flags flags("Times a step of each optimizer on 96 matrices of 512 by 512.");
  return samples::run_job(argc, argv, flags, [](sg::World& world) {
    samples::say(world, "| parameters | AdamW | Lion | RMSprop | Muon |\n|---|---|---|---|---|");
    for (const sg::DType dtype : {sg::DType::Float32, sg::DType::BFloat16}) {
      sg::Parameters p;
      for (int i = 0; i < 96; ++i) {
        p.add(std::to_string(i), sg::nn::init::normal_(sg::nn::parameter({512, 512}, dtype)));
      }
      sg::shard(p, world);
      p.set_grads(sg::randn_like(p));
      const double adam = seconds_of(sg::optim::AdamW(p), world);
      const double lion = seconds_of(sg::optim::Lion(p, {.weight_decay = 0.1}), world);
      const double rmsprop = seconds_of(sg::optim::RMSprop(p), world);
      const double muon = seconds_of(sg::optim::Muon(p), world);
      samples::say(world, "| {} | {:.1f} ms | {:.1f}× | {:.1f}× | {:.0f}× |", to_string(dtype),
                   1e3 * adam, lion / adam, rmsprop / adam, muon / adam);
    }
  });
}
