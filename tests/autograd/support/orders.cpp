#include "tests/autograd/support/orders.h"

namespace testing {

Tensors derivatives_to(int order, const Computation& f, const Tensors& x) {
  sg::manual_seed(0);
  Tensors all{f(x)};
  Tensors terms = all;
  for (int done = 0; done < order; ++done) {
    sg::Tensor loss = sg::zeros({});
    for (const sg::Tensor& term : terms) {
      if (term.defined()) loss = loss + (sg::sin(term) * seeded(term.shape(), all.size())).mean();
    }
    terms = sg::grad(loss, x, {.create_graph = done + 1 < order, .allow_unused = true});
    all.insert(all.end(), terms.begin(), terms.end());
  }
  return all;
}

void check_same_to(int order, const Computation& f, const Computation& reference, const Tensors& x,
                   double tolerance) {
  for (int last = 1; last <= order; ++last) {
    const Tensors got = derivatives_to(last, f, x);
    const Tensors expected = derivatives_to(last, reference, x);
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO("to order " << last << ", result " << i);
      CHECK(got[i].defined() == expected[i].defined());
      if (!got[i].defined() || !expected[i].defined()) continue;
      // High orders of a mean are small numbers, which any absolute tolerance would pass.
      const sg::Tensor scale = sg::clamp(sg::norm(expected[i].detach(), INFINITY), 1e-30);
      CHECK(distance(got[i] / scale, expected[i] / scale) <= tolerance);
    }
  }
}

double mib_to(int order, const Computation& f, const Tensors& x) {
  const std::size_t rise = rise_of([&] {
    Tensors terms{f(x)};
    for (int done = 0; done < order; ++done) {
      sg::Tensor loss = terms[0].square().sum();
      for (std::size_t i = 1; i < terms.size(); ++i) loss = loss + terms[i].square().sum();
      terms.clear();
      terms = sg::grad(loss, x, {.create_graph = done + 1 < order});
    }
  });
  return static_cast<double>(rise) / kMiB;
}

}  // namespace testing
