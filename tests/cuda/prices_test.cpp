// What the mocks charge for a launch.

#include "tests/cuda/gpu.h"

namespace {

using namespace testing;

template <class Work>
std::vector<MockLaunch> log_of(Work work) {
  std::vector<MockLaunch> log;
  const auto log_to = module_function<decltype(mocks_log_to)>("mocks_log_to");
  log_to(&log);
  CHECK_NOTHROW(work());
  log_to(nullptr);
  return log;
}

sg::Tensor ready(const sg::Dims& shape, sg::DType dtype = sg::DType::Float32) {
  return sg::ones(shape, {dtype, last_gpu()}) + 1;
}

TEST_CASE("a kernel is priced by the bytes that it reads and writes", "[mocks]") {
  const sg::Tensor x = ready({64, 128}, sg::DType::BFloat16);
  const sg::Tensor row = ready(128);
  const std::vector<MockLaunch> log = log_of([&] { return x + row; });
  REQUIRE(log.size() == 1);
  CHECK(log[0].bytes == 64 * 128 * (2 + 4) + 128 * 4);
  CHECK(std::abs(log[0].seconds_on_paper - 2e-6 - 49'664 / 2.7e12) < 1e-15);
}

TEST_CASE("a product is priced by its operations, if they take longer", "[mocks][cublas]") {
  const sg::Tensor x = ready({256, 256});
  const std::vector<MockLaunch> log = log_of([&] { return sg::matmul(x, x); });
  REQUIRE(log.size() == 1);
  CHECK(log[0].bytes == 3 * 256 * 256 * 4);
  CHECK(log[0].operations == 2 * 256 * 256 * 256);
  CHECK(std::abs(log[0].seconds_on_paper - 2e-6 - 0x1p25 / 55e12) < 1e-15);
}

TEST_CASE("scratch is charged when it is written, and again when it is read", "[mocks]") {
  constexpr std::int64_t kBytes = 1 << 20;
  const sg::Tensor x = ready(kBytes / 4);
  const std::vector<MockLaunch> log = log_of([&] { return x.sum(); });
  REQUIRE(log.size() == 2);
  const std::int64_t scratch = log[0].bytes - kBytes - 4;
  CHECK(scratch > 0);
  CHECK(log[1].bytes == scratch);
}

TEST_CASE("a byte that is read again and again is charged once", "[mocks]") {
  const sg::Tensor x = ready({4, 32});
  CHECK(log_of([&] { return x * x; }).back().bytes == 2 * 4 * 32 * 4);
  const sg::Tensor rows = sg::zeros(100, {sg::DType::Int64, last_gpu()}) + 1;
  CHECK(log_of([&] { return sg::index_select(x, 0, rows); }).back().bytes ==
        (4 + 100) * 32 * 4 + 100 * 8);
}

}  // namespace
