// The CPU's matrix products, at the edges of every block that a kernel cuts them into.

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

void check_product(std::int64_t m, std::int64_t n, std::int64_t k) {
  const Tensor a = whole({m, k}, 1), b = whole({k, n}, 2), bias = whole({n}, 3);
  const Tensor product = sg::matmul(a, b);
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const int flips : {0, 1, 2, 3}) {
      INFO(m << " × " << k << " × " << n << " in " << to_string(dtype) << ", flips " << flips);
      const Tensor left = laid_out(a, dtype, flips % 2 == 1);
      const Tensor right = laid_out(b, dtype, flips / 2 == 1);
      CHECK(distance(sg::matmul(left, right), product.to(dtype)) == 0);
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
  // The last of 7 shares is 8 wide, and so too narrow for oneDNN, which may take the others.
  sg::set_num_threads(7);
  check_product(200, 96, 320);
  check_product(96, 200, 320);
  sg::set_num_threads(1);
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
