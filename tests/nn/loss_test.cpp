#include <cmath>

#include "tests/support/testing.h"

using sg::Tensor;

TEST_CASE("a smoothed and weighted cross entropy of nothing but ignored labels is 0") {
  const Tensor logits = testing::seeded({2, 3}, 1).requires_grad_();
  const Tensor loss =
      sg::cross_entropy(logits, sg::full(2, -100), {.weight = sg::ones(3), .label_smoothing = 0.1});
  loss.backward();
  CHECK(loss.item<double>() == 0);
  CHECK(testing::distance(logits.grad(), sg::zeros({2, 3})) == 0);
}

TEST_CASE("label smoothing passes over a masked class of weight 0") {
  const Tensor logits = sg::from_vector<double>({0, 0, -INFINITY}, {1, 3});
  const Tensor weight = sg::from_vector<double>({1, 1, 0});
  const Tensor loss =
      sg::cross_entropy(logits, sg::full(1, 0), {.weight = weight, .label_smoothing = 0.75});
  CHECK(loss.item<double>() == Approx(0.75 * std::log(2.0)));
}

TEST_CASE("a confident bfloat16 row keeps its gradient, also a recorded one") {
  const Tensor logits = sg::from_vector<double>({7, 0}).to(sg::DType::BFloat16).requires_grad_();
  for (const bool recorded : {false, true}) {
    const Tensor loss = sg::cross_entropy(logits, sg::full({}, 0));
    const Tensor slope = sg::grad(loss, {logits}, {.create_graph = recorded})[0];
    CHECK(slope[0].item<double>() == Approx(-1 / (1 + std::exp(7))).epsilon(0x1p-7));
  }
}

TEST_CASE("cross entropy names a bad weight or smoothing") {
  const Tensor logits = sg::zeros({2, 3});
  CHECK_ERROR(sg::cross_entropy(logits, logits, {.weight = sg::ones(2)}),
              "cross_entropy: a weight of [2] does not fit 3 classes");
  CHECK_ERROR(sg::cross_entropy(logits, logits, {.label_smoothing = 1.5}),
              "cross_entropy: a label smoothing of 1.5 is not between 0 and 1");
}
