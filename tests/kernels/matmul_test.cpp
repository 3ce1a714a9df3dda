// The CPU's matrix products, at the edges of every block that a kernel cuts them into.

#include <pthread.h>

#include <array>
#include <cmath>

#include "shardgrad/kernels/cpu/onednn.h"
#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using testing::distance;
using testing::seeded;

/// Small whole numbers, whose products are exact in any type and any order.
Tensor whole(const sg::Dims& shape, std::uint64_t seed) {
  return sg::round(sg::clamp(2 * seeded(shape, seed), -4, 4));
}

/// The same matrix, stored by rows or by columns, among NaNs that must not be read.
Tensor laid_out(const Tensor& x, DType dtype, bool transposed) {
  if (transposed) return laid_out(x.t(), dtype, false).t();
  const Tensor room = sg::full({x.size(0) + 1, x.size(1) + 3}, NAN, {.dtype = dtype});
  return room.slice(0, 0, -1).slice(1, 1, -2).copy_(x);
}

Tensor product_on(int threads, const Tensor& a, const Tensor& b) {
  sg::set_num_threads(threads);
  Tensor product = sg::matmul(a, b);
  sg::set_num_threads(1);
  return product;
}

void check_product(std::int64_t m, std::int64_t n, std::int64_t k, int threads = 1) {
  const Tensor a = whole({m, k}, 1), b = whole({k, n}, 2), bias = whole({n}, 3);
  const Tensor product = sg::matmul(a, b);
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const int flips : {0, 1, 2, 3}) {
      INFO(m << " × " << k << " × " << n << " in " << to_string(dtype) << ", flips " << flips);
      const Tensor left = laid_out(a, dtype, flips % 2 == 1);
      const Tensor right = laid_out(b, dtype, flips / 2 == 1);
      CHECK(distance(product_on(threads, left, right), product.to(dtype)) == 0);
      CHECK(distance(sg::addmm(bias.to(dtype), left, right), (product + bias).to(dtype)) == 0);
    }
  }
}

}  // namespace

TEST_CASE("products are exact at every edge of a block of registers, in every orientation") {
  for (const std::int64_t m : {1, 2, 3, 5, 6, 10, 33}) {
    for (const std::int64_t n : {1, 7, 8, 15, 17, 48, 64, 129}) {
      for (const std::int64_t k : {1, 16, 21, 128}) check_product(m, n, k);
    }
  }
}

TEST_CASE("products are exact where they are cut for the caches, or into runs") {
  check_product(535, 141, 300);
  check_product(7, 270, 530);
  check_product(1, 203, 515);
  check_product(203, 1, 515);
  check_product(1, 9, 5000);
  check_product(3, 5, 1500);
}

TEST_CASE("products are exact where threads share their rows or their columns") {
  check_product(200, 96, 320, 7);
  check_product(96, 200, 320, 7);
}

TEST_CASE("our kernels round the same way on any number of threads") {
  // Without wide vectors, OpenBLAS takes these.
  if (!sg::detail::cpu::Gemm::takes_bfloat16()) return;
  for (const auto& [m, n, k] :
       {std::array{200, 96, 700}, {96, 200, 700}, {1, 3001, 700}, {3001, 1, 700}}) {
    INFO(m << " × " << k << " × " << n);
    const Tensor a = seeded({m, k}, 1).to(DType::Float32), b = seeded({k, n}, 2).to(DType::Float32);
    CHECK(distance(product_on(7, a, b), product_on(1, a, b)) == 0);
  }
}

TEST_CASE("a narrow remainder of a product is computed as the rest is") {
  // bfloat16 instructions flush these to zero and our kernel does not. 200 is 6 bands and 8 rows.
  const Tensor a = sg::full({200, 320}, 1e-39, {.dtype = DType::BFloat16});
  const Tensor b = sg::full({320, 96}, 1e30, {.dtype = DType::BFloat16});
  const Tensor product = product_on(7, a, b);
  CHECK(distance(product[-1], product[0]) == 0);
}

TEST_CASE("a thread with a stack of 128 KiB can multiply") {
  Tensor x = sg::ones({300, 300}, {.dtype = DType::Float32});
  const auto square = [](void* tensor) -> void* {
    Tensor& y = *static_cast<Tensor*>(tensor);
    y = sg::matmul(y, y);
    return nullptr;
  };
  pthread_attr_t options;
  pthread_attr_init(&options);
  pthread_attr_setstacksize(&options, 128 << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &options, square, &x) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&options);
  CHECK(x[-1][-1].item<double>() == 300);
}

TEST_CASE("a NaN reaches only its own row and column of a product") {
  for (const std::int64_t n : {13, 141}) {
    const Tensor a = whole({11, 20}, 1), b = whole({20, n}, 2);
    a[-1][-1].fill_(NAN);
    b[-1][-1].fill_(NAN);
    CHECK(distance(sg::matmul(a.to(DType::Float32), b.to(DType::Float32)), sg::matmul(a, b)) == 0);
  }
}

TEST_CASE("a bfloat16 weight is multiplied without a float32 copy") {
  if (!sg::detail::cpu::Gemm::takes_bfloat16()) return;
  const Tensor weight = sg::ones({1024, 1024}, {.dtype = DType::BFloat16});
  for (const std::int64_t rows : {1, 8}) {
    const Tensor x = sg::ones({rows, 1024}, {.dtype = DType::BFloat16});
    CHECK(testing::rise_of([&] { sg::linear(x, weight); }) < 100'000);
  }
}

TEST_CASE("oneDNN is told each orientation and stride rightly") {
  using namespace sg::detail::cpu;
  constexpr std::int64_t m = 35, n = 37, k = 70, leading = 73;
  const std::vector<float> a = whole({leading, leading}, 1).to_vector<float>();
  const std::vector<float> b = whole({leading, leading}, 2).to_vector<float>();
  for (const int choices : {0, 1, 2, 3, 4, 5, 6, 7}) {
    std::vector<float> theirs(m * leading, 1), ours = theirs;
    const auto into = [&](std::vector<float>& c) {
      const Matrix<float> left{a.data(), leading, (choices & 1) != 0};
      const Matrix<float> right{b.data(), leading, (choices & 2) != 0};
      return Product<float>{m, n, k, 1, left, right, (choices & 4) != 0, c.data(), leading};
    };
    const bool done = onednn::gemm(into(theirs));
    CHECK(done == (SHARDGRAD_TEST_ONEDNN != 0));
    if (done) packed_gemm(into(ours));
    CHECK(theirs == ours);
  }
}
