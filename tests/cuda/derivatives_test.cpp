// The fused kernels of ops and their derivatives, against the CPU's, which the op table checks.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/parts/rotate.h"
#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

Tensors leaves_of(std::span<const Array> arrays) {
  Tensors leaves;
  for (const Array& array : arrays) leaves.push_back(wrap(array).requires_grad_());
  return leaves;
}

/// Compares f's value and two derivatives along random directions. It runs f twice, so that the
/// kernels both start a sum of gradients and add to one.
void check_two_derivatives(const Arrays& operands, const Function& f) {
  const std::size_t n = operands.size();
  const Tensor like = f(leaves_of(operands));
  // The operands, a direction for each, their two gradients, the cotangent and the value.
  Arrays arrays = operands;
  for (std::size_t i = 0; i < 3 * n; ++i) {
    arrays.push_back(noise(operands[i % n].shape, operands[i % n].dtype()));
  }
  for (int i = 0; i < 2; ++i) arrays.push_back(noise(like.shape(), like.dtype()));
  check(arrays, [&](const Arrays& a) {
    const Tensors x = leaves_of(std::span(a).first(n));
    const Tensors directions = leaves_of(std::span(a).subspan(n, n));
    const Tensor g = wrap(a[4 * n]).requires_grad_();
    const Tensors y{f(x), f(x)};
    const Tensors first = sg::grad(y, x, {.grad_outputs = {g, g}, .create_graph = true});
    Tensors inputs = x;
    inputs.push_back(g);
    const Tensors second =
        sg::grad(first, inputs, {.grad_outputs = directions, .allow_unused = true});
    Tensors results = first;
    results.insert(results.end(), second.begin(), second.end());
    results.push_back(y[0]);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) assign(a[2 * n + i], array_of("test", results[i]));
    }
  });
}

TEST_CASE("activations, the gated MLP and softmax, to second order") {
  const DType dtype = GENERATE(floating());
  const Dims shape{2, GENERATE(widths())};
  for (const Function& f :
       std::vector<Function>{[](const Tensors& x) { return sg::tanh(x[0]); },
                             [](const Tensors& x) { return sg::sigmoid(x[0]); },
                             [](const Tensors& x) { return sg::silu(x[0]); },
                             [](const Tensors& x) { return sg::gelu(x[0]); },
                             [](const Tensors& x) { return sg::gelu(x[0], {.approximate = true}); },
                             [](const Tensors& x) { return sg::softmax(x[0], 1); },
                             [](const Tensors& x) { return sg::log_softmax(x[0], 1); }}) {
    check_two_derivatives({noise(shape, dtype)}, f);
  }
  check_two_derivatives({noise(shape, dtype), noise(shape, dtype)},
                        [](const Tensors& x) { return silu_gate(x[0], x[1]); });
}

TEST_CASE("attention within segments, to second order", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const bool causal = GENERATE(false, true);
  const Tensor ends = sg::from_vector<int>({1, 20, 97, 0, 64, 65}, {2, 3, 1});
  const Tensor ids = (sg::arange(100) >= ends).sum(1);
  check_two_derivatives(
      {noise({2, 2, 100, 8}, dtype), noise({2, 1, 100, 8}, dtype), noise({2, 1, 100, 8}, dtype)},
      [&](const Tensors& x) {
        return sg::scaled_dot_product_attention(
            x[0], x[1], x[2], {.is_causal = causal, .scale = 0.1, .segment_ids = ids});
      });
}

TEST_CASE("the norms, to second order") {
  const DType dtype = GENERATE(floating());
  const Dims shape = GENERATE(Dims{3, 5}, Dims{3, 600}, Dims{2, 9001}, Dims{70, 33});
  const Array x = noise(shape, dtype);
  const auto row = [&] { return noise(shape[1], dtype); };
  check_two_derivatives({x}, [&](const Tensors& in) { return sg::layer_norm(in[0], shape[1]); });
  check_two_derivatives({x, row(), row()}, [&](const Tensors& in) {
    return sg::layer_norm(in[0], shape[1], in[1], in[2]);
  });
  check_two_derivatives({x, row()},
                        [&](const Tensors& in) { return sg::rms_norm(in[0], shape[1], in[1]); });
}

TEST_CASE("the vocabulary loss, with padded and ignored rows, to second order", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const std::int64_t classes = GENERATE(8, 33, 1037);
  const Array labels = integers(8, classes);
  set(labels, 1, 1, -100);
  const Array weight = drawn({.kind = Kind::Normal, .b = 0.2}, {classes, 8}, dtype);
  check_two_derivatives({noise({8, 8}, dtype), weight}, [&](const Tensors& x) {
    return sg::linear_cross_entropy(x[0], x[1], wrap(labels).to(x[0].device()),
                                    {.reduction = Reduction::None});
  });
}

TEST_CASE("projections with a bias and a residual, to second order", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const std::int64_t rows = GENERATE(1, 5);
  const std::int64_t width = GENERATE(7, 16);
  const bool transposed = GENERATE(false, true);
  const Dims weight = transposed ? Dims{8, width} : Dims{width, 8};
  check_two_derivatives(
      {noise({rows, width}, dtype), noise(weight, dtype), noise(8, dtype), noise({rows, 8}, dtype)},
      [&](const Tensors& x) {
        return checked_projection("test", x[0], x[1], {transposed, x[2], x[3]}).square();
      });
}

TEST_CASE("a product gives the same bits whether or not it is added in place", "[cublas]") {
  const auto drawn_there = [](const Dims& shape) {
    return sg::randn(shape, {.device = last_gpu()});
  };
  const Tensor x = drawn_there({8, 256});
  const Tensor w = drawn_there({256, 8});
  const Tensor kept = drawn_there({8, 8});
  CHECK(distance(project("test", x, w, {.onto = kept}),
                 project("test", x, w, {.onto = kept.clone()})) == 0);
}

TEST_CASE("dropout and rotations, to second order") {
  const DType dtype = GENERATE(floating());
  const std::int64_t half = GENERATE(1, 11, 32);
  const Array x = noise({2, 5, 3, 2 * half}, dtype);
  check_two_derivatives({x}, [](const Tensors& in) {
    sg::manual_seed(3);
    return sg::dropout(in[0], 0.3).square();
  });
  const Tensor angles = wrap(noise({2, 5, half}, dtype));
  check_two_derivatives({x}, [&](const Tensors& in) {
    const Tensor here = angles.to(in[0].device());
    return rotate(in[0].transpose(1, 2), here[0], here[1]).square();
  });
}

}  // namespace
