#include "tests/support/testing.h"

TEST_CASE("float32 products equal float64's at every edge of a block, in every orientation") {
  for (const std::int64_t m : {1, 3, 4, 33}) {
    for (const std::int64_t n : {1, 15, 17, 48, 65, 128, 129}) {
      for (const std::int64_t k : {1, 16, 21, 128}) {
        const sg::Tensor a = testing::seeded({m, k}, 1), b = testing::seeded({k, n}, 2);
        const sg::Tensor bias = testing::seeded({n}, 3);
        const auto single = [](const sg::Tensor& x, bool transposed) {
          const sg::Tensor narrow = x.to(sg::DType::Float32);
          return transposed ? narrow.t().contiguous().t() : narrow;
        };
        for (const int flips : {0, 1, 2, 3}) {
          INFO(m << " × " << k << " × " << n << ", flips " << flips);
          const sg::Tensor left = single(a, flips % 2 == 1), right = single(b, flips / 2 == 1);
          CHECK(testing::distance(sg::matmul(left, right), sg::matmul(a, b)) < 2e-5);
          CHECK(testing::distance(sg::addmm(single(bias, false), left, right),
                                  sg::addmm(bias, a, b)) < 2e-5);
        }
      }
    }
  }
}

TEST_CASE("float32 attention over several tiles equals float64's formula") {
  const bool causal = GENERATE(false, true);
  const auto results = [&](sg::DType dtype, const sg::Tensor& mask) {
    std::vector<sg::Tensor> qkv;
    for (const int seed : {1, 2, 3})
      qkv.push_back(testing::seeded({1, 2, 150, 20}, seed).to(dtype).requires_grad_());
    const sg::Tensor out = sg::scaled_dot_product_attention(
        qkv[0], qkv[1], qkv[2], {.attn_mask = mask, .is_causal = causal});
    std::vector<sg::Tensor> all = sg::grad(out.square().sum(), qkv);
    all.push_back(out);
    return sg::stack(all);
  };
  // Any mask makes the op take its unfused path.
  CHECK(testing::distance(results(sg::DType::Float32, {}),
                          results(sg::DType::Float64, sg::zeros({}))) < 2e-5);
}
