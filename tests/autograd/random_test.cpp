// Random ops, whose values the op table cannot express.

#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using testing::distance;
using testing::seeded;
using Tensors = std::vector<Tensor>;

/// The share of the draws that fell on each class.
Tensor shares(const Tensor& draws, std::int64_t classes) {
  return sg::one_hot(draws.flatten(), classes).to(DType::Float64).mean(0);
}

}  // namespace

TEST_CASE("random values have their distributions") {
  // Each bound is at least five standard errors.
  constexpr std::int64_t n = 40000;
  const Tensor uniform = sg::rand(n);
  CHECK(sg::all(sg::logical_and(uniform >= 0, uniform < 1)).item<bool>());
  CHECK(distance(shares((4 * uniform).to(DType::Int64), 4), sg::full(4, 0.25)) < 0.0125);
  const Tensor normal = sg::randn(n);
  CHECK(normal.mean().item<double>() == Approx(0).margin(0.025));
  CHECK(sg::var(normal).item<double>() == Approx(1).margin(0.036));
  CHECK((normal.abs() < 1).sum().item<double>() / n == Approx(0.6827).margin(0.0125));
  CHECK(distance(shares(sg::randint(-2, 3, n) + 2, 5), sg::full(5, 0.2)) < 0.0125);

  const Tensor p = sg::from_vector<double>({0, 0.1, 0.6, 0, 0.3, 0});
  CHECK(distance(sg::bernoulli(p.expand({n, 6})).mean(0), p) < 0.0125);
  CHECK(sg::bernoulli(sg::ones(n)).amin().item<int>() == 1);
  for (const Tensor& draws :
       {sg::multinomial(7 * p, n, {.replacement = true}), sg::multinomial(p.expand({n, 6}), 1),
        sg::multinomial(p.expand({n, 6}), 2).select(1, 0)}) {
    CHECK(distance(shares(draws, 6), p) < 0.0125);
    CHECK_FALSE(sg::any(shares(draws, 6) * (p == 0)).item<bool>());
  }
  CHECK(distance(shares(sg::multinomial(p.expand({100, 6}), 3), 6), (p > 0) / 3.0) < 1e-15);

  const Tensor dropped = sg::dropout(sg::ones(n), 0.75);
  CHECK((dropped == 0).sum().item<double>() / n == Approx(0.75).margin(0.0125));
  CHECK(dropped.amax().item<double>() == 4);
}

TEST_CASE("a random permutation has each index once, and any of them first") {
  const Tensor order = sg::randperm(100);
  CHECK(distance(sg::gather(order, 0, sg::argsort(order)), sg::arange(100)) == 0);
  Tensors firsts;
  for (int i = 0; i < 900; ++i) firsts.push_back(sg::randperm(3)[0]);
  CHECK(distance(shares(sg::stack(firsts), 3), sg::full(3, 1.0 / 3)) < 0.08);
}

TEST_CASE("generators repeat") {
  const auto draw = [](sg::Generator* generator) {
    return sg::cat({sg::randperm(9, {.generator = generator}),
                    sg::bernoulli(sg::full(9, 0.5), generator),
                    sg::multinomial(sg::ones(9), 4, {.generator = generator})});
  };
  sg::Generator a{5};
  sg::Generator b = a;
  CHECK(distance(draw(&a), draw(&b)) == 0);
  CHECK(sg::get_rng_state().rank_draws == 0);
  const Tensor first = draw(nullptr);
  CHECK(distance(draw(nullptr), first) > 0);
  sg::manual_seed(0);
  CHECK(distance(draw(nullptr), first) == 0);
}

TEST_CASE("dropout keeps its mask at every order") {
  CHECK_NOTHROW(sg::gradcheck([](const Tensors& x) { return sg::sin(sg::dropout(x[0], 0.4)); },
                              {seeded(12, 1).requires_grad_()}, {.order = 3, .rtol = 1e-6}));
}
