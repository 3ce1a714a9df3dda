#include "benchmarks/gpu/workloads.h"
#include "tests/cuda/gpu.h"

namespace {

using namespace testing;

// It is for mocks that compute nothing, so it is hidden, and ctest names it.
TEST_CASE("no workload of the benchmark waits for the GPU in a steady step", "[.]") {
  for (const std::string& name : samples::gpu::workload_names()) {
    INFO(name);
    sg::World world({.device = sg::DeviceType::Cuda});
    const samples::gpu::Workload work = samples::gpu::make_workload(name, true, world);
    std::int64_t before = 0;
    for (int step = 0; step < 6; ++step) {
      if (step == 4) before = mock_counts().host_waits;
      work.gradients();
      work.update();
    }
    CHECK(mock_counts().host_waits == before);
    sg::synchronize();
    CHECK(mock_counts().host_waits > before);
  }
}

}  // namespace
