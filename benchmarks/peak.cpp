// Measures how fast a core can multiply and add float32 numbers, while the other ranks do so too.

#include <array>
#include <chrono>

#include "job/job.h"
#include "median.h"

namespace samples {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

/// Enough sums to hide an instruction's latency, and few enough to stay in registers.
constexpr int kSums = 12;
constexpr int kRounds = 20'000'000;

double gigaflops() {
  volatile float unknown = 0.5F;  // keeps the compiler from doing the sums itself
  const Floats half = Floats{} + unknown;
  std::array<Floats, kSums> sums;
  for (Floats& sum : sums) sum = Floats{} + unknown;
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll kSums
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * half + half;
  }
  for (const Floats sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) unknown = sum[lane];
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return 2.0 * kLanes * kSums * kRounds / time.count();
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Flags flags("Prints a core's peak rate of float32 arithmetic, as one JSON line.");
  return samples::run_job(argc, argv, flags, [](auto& world) {
    std::vector<double> rates(15);
    world.barrier();
    std::generate(rates.begin(), rates.end(), samples::gigaflops);
    samples::say(world, R"({{"gigaflops": {:.1f}}})", samples::median(rates));
  });
}
