// A kernel with the usual mistakes around `cp.async`, for the test that these mocks catch each.

#include "flawed_copies.h"

#include "dialect.h"
#include "machine.h"

namespace {

/// Two warps copy a number each thread, and add that of a thread in the other warp. They do so
/// twice.
struct Exchange {
  static constexpr unsigned kThreads = 64;
  struct alignas(16) Number {
    float value;
  };

  MockCopyFlaw flaw;
  const Number* numbers;
  float* sums;

  void operator()() const {
    auto* shared = reinterpret_cast<Number*>(ptx::shared_memory());
    for (unsigned round = 0; round < 2; ++round) {
      ptx::cp_async(shared + threadIdx.x, numbers + round * kThreads + threadIdx.x, true);
      if (flaw != MockCopyFlaw::NoWait) ptx::cp_async_wait_all();
      if (flaw != MockCopyFlaw::NoBarrierAfterWait) __syncthreads();
      sums[threadIdx.x] += shared[kThreads - 1 - threadIdx.x].value;
      ptx::cp_async_wait_all();
      if (flaw != MockCopyFlaw::NoBarrierBeforeCopy) __syncthreads();
    }
  }
};

struct NoCost {
  std::int64_t bytes = 0, operations = 0;
};

}  // namespace

int mocks_wrong_sums_with(MockCopyFlaw flaw) {
  constexpr unsigned kThreads = Exchange::kThreads;
  std::array<Exchange::Number, 2 * kThreads> numbers;
  for (unsigned i = 0; i < numbers.size(); ++i) numbers[i].value = static_cast<float>(i);
  std::array<float, kThreads> sums{};

  const auto lock = mocks::lock_machine();
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(1);
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = kThreads * sizeof(Exchange::Number);
  config.stream = mocks::make_stream(false);
  const auto entry = [](Exchange kernel, std::int64_t /*first*/, NoCost /*cost*/) { kernel(); };
  if (mocks::launch(&config, +entry, {flaw, numbers.data(), sums.data()}, 0, NoCost{}) !=
      cudaSuccess) {
    mocks::crash("a test's kernel was not launched");
  }
  mocks::run_until([&] { return config.stream->tasks.empty(); });

  int wrong = 0;
  for (unsigned i = 0; i < kThreads; ++i) {
    wrong +=
        sums[i] == numbers[kThreads - 1 - i].value + numbers[2 * kThreads - 1 - i].value ? 0 : 1;
  }
  return wrong;
}
