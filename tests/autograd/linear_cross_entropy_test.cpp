#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "tests/autograd/support/orders.h"
#include "tests/support/products.h"

namespace {

using namespace testing;
using sg::DType;
using sg::Reduction;
using sg::Tensor;
using sg::detail::cross_entropy_by_blocks;

Tensor labels_of(const sg::Dims& shape, std::int64_t classes) {
  sg::Generator generator{5};
  return sg::randint(0, classes, shape, {.generator = &generator});
}

}  // namespace

TEST_CASE("linear_cross_entropy equals the plain ops to fourth order") {
  const Reduction reduction = GENERATE(Reduction::Mean, Reduction::Sum, Reduction::None);
  // With the wider one, the weight's slope is not found in the forward pass.
  const std::int64_t width = GENERATE(3, 15);
  const bool weighted = GENERATE(false, true);
  INFO("reduction " << static_cast<int>(reduction) << ", width " << width << ", " << weighted);
  const Tensor labels = labels_of({1, 7}, 4);
  Tensors x{seeded({1, 7, width}, 1).requires_grad_(),
            (seeded({4, width}, 2) / 3).requires_grad_()};
  if (weighted) x.push_back(sg::linspace(1, 2, 4).requires_grad_());
  const auto options = [&](const Tensors& in) {
    return sg::CrossEntropyOptions{weighted ? in[2] : Tensor(), 1, reduction, weighted ? 0.2 : 0};
  };
  check_same_to(
      4,
      [&](const Tensors& in) {
        return cross_entropy_by_blocks(in[0], in[1], labels, options(in), 17);
      },
      [&](const Tensors& in) {
        return sg::cross_entropy(sg::linear(in[0], in[1]).transpose(1, 2), labels, options(in));
      },
      x);
}

TEST_CASE("linear_cross_entropy takes a frozen operand, a tied one, and no counted label") {
  const Tensor labels = labels_of(6, 6);
  const Tensor fixed = seeded({6, 3}, 1);
  const Tensors x{seeded({6, 3}, 2).requires_grad_()};
  for (const int learned : {1, 2, 3}) {
    const auto pick = [&](const Tensors& in, int bit) {
      return (learned & bit) != 0 ? in[0] : fixed;
    };
    check_same_to(
        3,
        [&](const Tensors& in) {
          return cross_entropy_by_blocks(pick(in, 1), pick(in, 2), labels, {}, 12);
        },
        [&](const Tensors& in) {
          return sg::cross_entropy(sg::linear(pick(in, 1), pick(in, 2)), labels);
        },
        x);
  }
  const Tensor loss = cross_entropy_by_blocks(x[0], fixed, sg::full(6, -100), {}, 12);
  CHECK(loss.item<double>() == 0);
  CHECK(distance(sg::grad(loss, x)[0], sg::zeros({6, 3})) == 0);
}

TEST_CASE("a bfloat16 weight's gradient is summed over blocks in float32") {
  const Reduction reduction = GENERATE(Reduction::Sum, Reduction::None);
  const Tensor hidden = sg::ones({600, 1}, {.dtype = DType::BFloat16});
  const Tensor weight = sg::zeros({2, 1}, {.dtype = DType::BFloat16, .requires_grad = true});
  const Tensor labels = sg::zeros(600, {.dtype = DType::Int64});
  const Tensor loss =
      cross_entropy_by_blocks(hidden, weight * 1, labels, {.reduction = reduction}, 2);
  CHECK(loss.dtype() == DType::Float32);
  loss.sum().backward();
  CHECK(weight.grad().to_vector<double>() == std::vector<double>{-300, 300});
}

TEST_CASE("linear_cross_entropy's memory does not grow with the logits", "[cpu][large]") {
  constexpr std::int64_t kClasses = 2048;
  constexpr std::int64_t kBlock = 128 * kClasses;
  const Reduction reduction = GENERATE(Reduction::Mean, Reduction::None);
  for (const int order : {1, 2, 3}) {
    const auto mib = [&](std::int64_t rows) {
      const Tensor labels = labels_of(rows, kClasses);
      return mib_to(
          order,
          [&](const Tensors& x) {
            return cross_entropy_by_blocks(x[0], x[1], labels, {.reduction = reduction}, kBlock);
          },
          {seeded({rows, 2}, 1).requires_grad_(), seeded({kClasses, 2}, 2).requires_grad_()});
    };
    INFO("order " << order);
    const double peak = mib(256);
    CHECK(peak < 6 * kBlock * sizeof(double) / kMiB);
    CHECK(mib(1024) < 1.1 * peak);
  }
}

TEST_CASE("linear_cross_entropy's block is 64 MiB of float32", "[cpu]") {
  const Tensor labels = labels_of(2048, 32768);  // 256 MiB of logits
  const auto loss = [&](const Tensors& x) { return sg::linear_cross_entropy(x[0], x[1], labels); };
  CHECK(mib_to(1, loss,
               {seeded({2048, 2}, 1).to(DType::Float32).requires_grad_(),
                seeded({32768, 2}, 2).to(DType::Float32).requires_grad_()}) < 64 + 2);
}

TEST_CASE("the logits' gradient takes their memory, unless anything could read them again") {
  const Tensor labels = labels_of(64, 1000);
  const Tensor x = seeded({64, 1000}, 1).requires_grad_();
  const std::size_t bytes = x.numel() * sizeof(double);
  const Tensor right = sg::grad(sg::cross_entropy(x, labels), {x})[0];
  CHECK(distance(x, seeded({64, 1000}, 1)) == 0);

  const Tensor loss = sg::cross_entropy(x + 0, labels);
  CHECK(distance(sg::grad(loss, {x}, {.retain_graph = true})[0], right) == 0);
  Tensor last;
  CHECK(rise_of([&] { last = sg::grad(loss, {x})[0]; }) < bytes / 2);
  CHECK(distance(last, right) == 0);

  // The graph of `exp` keeps the logits too.
  const Tensor kept = sg::cross_entropy(x.exp(), labels);
  const Tensor held = x.exp();
  CHECK(distance(sg::grad(kept, {x})[0], sg::grad(sg::cross_entropy(held, labels), {x})[0]) == 0);
  CHECK(distance(held, x.exp()) == 0);
}

TEST_CASE("logits in the host's memory are not overwritten", "[cpu]") {
  std::vector<double> host{1, 2, 3};
  const Tensor loss = sg::cross_entropy(
      sg::borrow_buffer(host.data(), {1, 3}).requires_grad_().view({1, 3}), labels_of(1, 3));
  loss.backward();
  CHECK(host == std::vector<double>{1, 2, 3});
}

TEST_CASE("a pass that fails after it has spent the logits has released the graph") {
  const Tensor x = seeded({4, 5}, 1).requires_grad_();
  const Tensor loss =
      sg::cross_entropy(x + INFINITY, labels_of(4, 5), {.reduction = Reduction::Sum});
  {
    const sg::DetectAnomaly detecting;
    CHECK_ERROR(loss.backward(), "NaN");
  }
  CHECK_ERROR(loss.backward(), "an earlier backward pass released this graph");
}

TEST_CASE("linear_cross_entropy makes no product that nothing reads") {
  const Tensor hidden = seeded({16, 4}, 1).requires_grad_();
  const Tensor weight = seeded({32, 4}, 2).requires_grad_();
  const auto products = [&](Reduction reduction, bool penalised) {
    const auto step = [&] {
      Tensor loss =
          cross_entropy_by_blocks(hidden, weight, labels_of(16, 32), {.reduction = reduction}, 128)
              .sum();
      if (penalised) loss = loss + sg::grad(loss, {hidden}, {.create_graph = true})[0].norm();
      loss.backward();
    };
    return static_cast<double>(multiplications_of(step)) / (16 * 4 * 32);
  };
  CHECK(products(Reduction::Mean, false) == 3);
  CHECK(products(Reduction::Mean, true) == 8);
  CHECK(products(Reduction::None, false) == 4);
  CHECK(products(Reduction::None, true) == 11);
}

TEST_CASE("no block makes a gradient of the weight's size", "[cpu]") {
  const Tensor hidden = seeded({16, 256}, 1).requires_grad_();
  const Tensor weight = seeded({512, 256}, 2).requires_grad_();
  const auto step = [&] {
    const Tensor loss = cross_entropy_by_blocks(hidden, weight, labels_of(16, 512), {}, 2048);
    (loss + sg::grad(loss, {hidden}, {.create_graph = true})[0].square().sum()).backward();
  };
  step();  // which makes the leaves' own
  CHECK(rise_of(step) < weight.numel() * sizeof(double) / 2);
}

TEST_CASE("linear_cross_entropy names what is wrong") {
  const Tensor hidden = sg::zeros({2, 3, 4});
  const Tensor weight = sg::zeros({5, 4});
  const Tensor labels = labels_of({2, 3}, 5);
  CHECK_ERROR(sg::linear_cross_entropy(hidden, weight.t(), labels), "which is [classes, width]");
  CHECK_ERROR(sg::linear_cross_entropy(hidden, weight.to(DType::Float32), labels), "to(dtype)");
  CHECK_ERROR(sg::linear_cross_entropy(hidden, weight, labels.flatten()), "int64 labels of [2, 3]");
  CHECK_ERROR(sg::linear_cross_entropy(hidden, weight, labels, {.weight = sg::ones(4)}),
              "linear_cross_entropy: a weight of [4] does not fit 5 classes");
  labels[1][2].fill_(7);
  CHECK_ERROR(cross_entropy_by_blocks(hidden, weight, labels, {}, 10).item<double>(), "7 ");
}
