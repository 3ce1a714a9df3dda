#pragma once

#include "shardgrad/kernels/cpu/sums.h"

namespace shardgrad::detail::cpu {

/// exp(x − shift) sums to `sum` over a row. For a row of −inf alone they are 0 and 1.
template <class S>
struct Normalizer {
  S shift;
  S sum;
};

/// Finds a row's normalizer, and leaves exp(x − shift) in `out` unless that is null.
template <class S>
Normalizer<S> exponentiate(const S* x, std::int64_t width, S* out) {
  constexpr S lowest = -std::numeric_limits<S>::infinity();
  Lanes<S> most = Lanes<S>{} + lowest;
  sweep<S>(width, [&](auto at) {
    const auto value = at.load(x, lowest);
    most = value > most ? value : most;
  });
  const S shift = largest(most) == lowest ? 0 : largest(most);
  const S sum = row_sum<S>(width, [=](auto at) {
    const auto e = math::exp(at.load(x, lowest) - shift);
    if (out != nullptr) at.store(out, e);
    return e;
  });
  return {shift, sum == 0 ? 1 : sum};
}

template <class S>
void softmax_row(const S* x, std::int64_t width, S* y) {
  const Normalizer<S> normalizer = exponentiate(x, width, y);
  sweep<S>(width, [y, scale = 1 / normalizer.sum](auto at) { at.store(y, at.load(y) * scale); });
}

template <class S>
S dot_row(const S* a, const S* b, std::int64_t width) {
  return row_sum<S>(width, [=](auto at) { return at.load(a) * at.load(b); });
}

}  // namespace shardgrad::detail::cpu
