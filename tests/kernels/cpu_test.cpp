// The CPU kernels: their random bits, their accuracy in float32, and their threads.

#include <array>
#include <bit>
#include <cmath>

#include "shardgrad/kernels/portable/philox.h"
#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using testing::distance;
using testing::seeded;
using Words = std::array<std::uint32_t, 4>;

Words philox(std::uint64_t key, std::uint64_t low_counter, std::uint64_t high_counter) {
  const auto words = sg::detail::philox({key, high_counter}, low_counter);
  return {words.at[0], words.at[1], words.at[2], words.at[3]};
}

/// The largest error of f in float32, in units of 2⁻²³ of the larger of `floor` and the result.
double roundings(const sg::TensorFunction& f, double from, double to, double floor = 1e-30) {
  const Tensor x = sg::linspace(from, to, 20011).to(DType::Float32);
  const Tensor exact = f(x.to(DType::Float64));
  return ((f(x) - exact).abs() / sg::clamp(exact.abs(), floor)).amax().item<double>() * 0x1p23;
}

/// Results and gradients of kernels that are large enough to be split among threads.
Tensor workload() {
  const auto leaf = [](const sg::Dims& shape) {
    return seeded(shape, 1).to(DType::Float32).requires_grad_();
  };
  const Tensor x = leaf({4, 4, 150, 67});
  const Tensor gain = leaf(67);
  const Tensor normal = sg::layer_norm(sg::gelu(x), 67, gain, gain);
  const Tensor rows = normal.flatten(0, 2);
  const Tensor loss =
      sg::cross_entropy(rows, rows.argmax(1)) + sg::softmax(normal, 1).square().sum() +
      sg::cumsum(sg::avg_pool2d(x, 3), 2).norm() + sg::topk(rows, 3).values.sum(0).amax();
  const std::vector<Tensor> slopes = sg::grad(loss, {x, gain});
  return sg::cat({loss.flatten(), slopes[0].flatten(), slopes[1]});
}

}  // namespace

TEST_CASE("Philox gives the known answers that its authors publish") {
  CHECK(philox(0, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("float32 functions are within a few roundings of float64") {
  CHECK(roundings(sg::exp, -80, 88.7) < 4);
  CHECK(roundings(sg::exp, -87.29, -80, 1e-40) < 4);
  CHECK(roundings(sg::exp, 88.7, 88.7228) < 4);
  CHECK(roundings(sg::log, 1e-3, 1e3) < 4);
  CHECK(roundings(sg::log1p, -1e-3, 1e-3) < 4);
  CHECK(roundings(sg::sqrt, 0, 1e3) <= 0.5);
  CHECK(roundings(sg::rsqrt, 1e-3, 1e3) < 4);
  CHECK(roundings(sg::sin, -100, 100) < 4);
  CHECK(roundings(sg::cos, -100, 100) < 4);
  CHECK(roundings(sg::tanh, -12, 12) < 6);
  CHECK(roundings(sg::tanh, -1e-3, 1e-3) < 6);
  CHECK(roundings(sg::erf, -6, 6) < 6);
  CHECK(roundings(sg::sigmoid, -60, 60) < 4);
  CHECK(roundings([](const Tensor& x) { return sg::softplus(x); }, -60, 100) < 4);
  CHECK(roundings([](const Tensor& x) { return sg::gelu(x); }, -20, 20, 1) < 8);
  CHECK(roundings([](const Tensor& x) { return sg::gelu(x, {.approximate = true}); }, -20, 20, 1) <
        8);
}

TEST_CASE("float32 functions treat infinities and NaN as float64 does") {
  const Tensor x = sg::from_vector<double>({NAN, INFINITY, -INFINITY, 0, -0.0, -1, 1e30, -1e30});
  const std::vector<sg::TensorFunction> functions{
      sg::exp,     sg::log,  sg::log1p, sg::sqrt,
      sg::rsqrt,   sg::tanh, sg::erf,   sg::abs,
      sg::sigmoid, sg::relu, sg::sign,  [](const Tensor& t) { return sg::softplus(t); }};
  for (std::size_t i = 0; i < functions.size(); ++i) {
    INFO("function " << i);
    CHECK(distance(functions[i](x.to(DType::Float32)), functions[i](x)) < 1e-6);
  }
}

TEST_CASE("a run of float32 rounds to bfloat16 as its single elements do") {
  const Tensor x = sg::from_vector<float>(
      {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.1p-8F, -0x1p-133F, 0x1.fffffep127F, INFINITY, -INFINITY,
       NAN, -3.3F, 0x1p-140F, std::bit_cast<float>(0x7f800001U), std::bit_cast<float>(~0U)},
      12, {.dtype = DType::Float32});
  const Tensor strided = sg::stack({x, x}, 1).select(1, 0);
  const Tensor singly = sg::zeros({12, 2}, {.dtype = DType::BFloat16}).select(1, 0).copy_(strided);
  CHECK(x.to(DType::BFloat16).slice(0, 0, 3).to_vector<double>() ==
        std::vector<double>{1, 1 + 0x1p-6, 1 + 0x1p-7});
  CHECK(distance(x.to(DType::BFloat16).to(DType::Float32), singly) == 0);
}

TEST_CASE("a float32 sum of 10^8 elements stays accurate") {
  // Added one by one in float32, these would stall at 2^21.
  constexpr float tenth = 0.1F;
  const Tensor x = sg::full(100'000'000, tenth, {.dtype = DType::Float32});
  const double exact = 1e8 * tenth;
  CHECK(x.sum().item<double>() == Approx(exact).epsilon(1e-6));
  CHECK(x.mean().item<double>() == Approx(tenth).epsilon(1e-6));
  CHECK(x.reshape({-1, 10}).sum(0)[3].item<double>() == Approx(exact / 10).epsilon(1e-6));
  CHECK(sg::cumsum(x.slice(0, 0, 10'000'000), 0)[-1].item<double>() ==
        Approx(exact / 10).epsilon(1e-6));
  CHECK(sg::ones(100'000, {.dtype = DType::BFloat16}).mean().item<double>() == 1);
}

TEST_CASE("results do not depend on the number of threads") {
  const Tensor alone = workload();
  for (const int threads : {2, 3}) {
    sg::set_num_threads(threads);
    CHECK(distance(workload(), alone) == 0);
  }
  sg::set_num_threads(1);
}
