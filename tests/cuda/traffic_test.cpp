// How often the fused ops go over their operands, by the bytes that the mocks count.

#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/parts/rotate.h"
#include "tests/cuda/gpu.h"

namespace {

using namespace testing;
using sg::Tensor;

Tensor leaf(const sg::Dims& shape) {
  return sg::randn(shape, {sg::DType::BFloat16, last_gpu()}).requires_grad_();
}

using Passes = std::array<std::int64_t, 3>;

/// Those of f's value, of its first derivative, and of the second for x and the cotangent.
Passes passes_of(const std::function<Tensor(const Tensor&)>& f) {
  const Tensor x = leaf({1024, 256}) * 1;
  const Tensor g = leaf(x.shape()) * 1;
  const Tensor step = leaf(x.shape());
  Tensor y;
  Tensor dx;
  return {passes_over(x, [&] { y = f(x); }),
          passes_over(
              x, [&] { dx = sg::grad(y, {x}, {.grad_outputs = {g}, .create_graph = true})[0]; }),
          passes_over(x, [&] {
            sg::grad(dx, {x, g}, {.grad_outputs = {step}, .allow_unused = true});
          })};
}

TEST_CASE("each derivative reads its operands once, and writes its results once", "[mocks]") {
  const Tensor weight = leaf(256);
  CHECK(passes_of([](const Tensor& x) { return sg::gelu(x); }) == Passes{2, 3, 5});
  CHECK(passes_of([](const Tensor& x) { return sg::silu(x); }) == Passes{2, 3, 5});
  CHECK(passes_of([&](const Tensor& x) { return sg::layer_norm(x, 256, weight, weight); }) ==
        Passes{2, 3, 5});
  CHECK(passes_of([&](const Tensor& x) { return sg::rms_norm(x, 256, weight); }) ==
        Passes{2, 3, 5});
  CHECK(passes_of([](const Tensor& x) { return sg::dropout(x, 0.5); }) == Passes{2, 2, 2});
  const Tensor angles = leaf(128).detach();
  CHECK(passes_of([&](const Tensor& x) { return sg::detail::rotate(x, angles, angles); }) ==
        Passes{2, 2, 2});
  // These save their results, so the second derivative goes back through the op as well.
  CHECK(passes_of([](const Tensor& x) { return sg::tanh(x); }) == Passes{2, 3, 8});
  CHECK(passes_of([](const Tensor& x) { return sg::sigmoid(x); }) == Passes{2, 3, 8});
  CHECK(passes_of([](const Tensor& x) { return sg::softmax(x, 1); }) == Passes{2, 3, 8});
}

TEST_CASE("a gradient is added by the kernel that makes it", "[mocks]") {
  const Tensor x = leaf({64, 64}) * 1;
  const Tensor w = leaf({64, 64});
  const Tensor g = leaf(x.shape());
  const std::vector<Tensor> uses{sg::gelu(x), sg::layer_norm(x, 64), sg::linear(x, w),
                                 sg::dropout(x, 0.5)};
  const sg::GradOptions options{.grad_outputs = {g, g, g, g},
                                .create_graph = GENERATE(false, true)};
  CHECK(launches_of([&] { sg::grad(uses, {x}, options); }) == 4);
}

TEST_CASE("a bias and a residual ride on their product", "[mocks]") {
  const Tensor x = leaf({64, 32});
  const Tensor w = leaf({32, 32});
  const Tensor bias = leaf(32);
  CHECK(launches_of([&] { sg::linear(x, w, bias); }) == 1);
  CHECK(launches_of([&] { sg::detail::project("test", x, w, {.bias = bias, .onto = x}); }) == 1);
}

TEST_CASE("a thin product is added to a result in place, as LoRA's is", "[mocks]") {
  const Tensor x = leaf({512, 512});
  const Tensor low = leaf({512, 8});
  const Tensor b = leaf({8, 512}).to(sg::DType::Float32);
  Tensor y = x * 2;
  const std::size_t before = sg::memory_stats(last_gpu()).allocated_bytes;
  sg::reset_peak_memory(last_gpu());
  CHECK(passes_over(x, [&] { y = sg::detail::project("test", low, b, {.onto = std::move(y)}); }) ==
        2);
  CHECK(sg::memory_stats(last_gpu()).peak_allocated_bytes - before <
        static_cast<std::size_t>(x.numel()));
}

}  // namespace
