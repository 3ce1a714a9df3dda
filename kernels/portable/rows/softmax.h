#pragma once

#include "shardgrad/kernels/portable/rows/row.h"

/// The derivatives of softmax and of cross entropy.
namespace shardgrad::detail {

template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const SoftmaxBackward& kernel, Row row) {
  using S = Computed<T>;
  const std::int64_t first = row.index * row.width;
  const T* g = kernel.g.as<T>() + first;
  const T* y = kernel.y.as<T>() + first;
  const TotalFrom<T> dx(kernel.dx, first);
  if (kernel.log) {
    const S sum = sum_over<S>(row, [=](auto at) { return at.load(g); });
    return row.each([=](auto at) { dx.add(at, at.load(g) - math::exp(at.load(y)) * sum); });
  }
  const S mean = sum_over<S>(row, [=](auto at) { return at.load(g) * at.load(y); });
  row.each([=](auto at) { dx.add(at, at.load(y) * (at.load(g) - mean)); });
}

// With G = Σ g y and H = Σ h y: dg = y (h − H) and dy = h (g − G) − g H.
// For the logarithm, with p = exp(y): dg = h − Σ h p and dy = −h p Σ g.
template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const SoftmaxDoubleBackward& kernel, Row row) {
  using S = Computed<T>;
  const std::int64_t first = row.index * row.width;
  const T* g = kernel.g.as<T>() + first;
  const T* y = kernel.y.as<T>() + first;
  const T* h = kernel.h.as<T>() + first;
  const TotalFrom<T> dg(kernel.dg, first), dy(kernel.dy, first);
  const bool log = kernel.log;
  const auto p = [=](auto at) { return log ? math::exp(at.load(y)) : at.load(y); };
  const auto sums = row.sums([=](auto at) {
    return std::array{log ? at.load(g) : at.load(g) * at.load(y), at.load(h) * p(at)};
  });
  row.each([=, of_g = S(sums[0]), of_h = S(sums[1])](auto at) {
    const auto gs = at.load(g), hs = at.load(h), ps = p(at);
    if (dg.wanted()) dg.add(at, log ? hs - of_h : ps * (hs - of_h));
    if (dy.wanted()) dy.add(at, log ? hs * ps * -of_g : hs * (gs - of_g) - gs * of_h);
  });
}

/// One row of a cross entropy whose value has been found.
template <class T>
struct Probabilities {
  using S = Computed<T>;

  std::int64_t first, label;
  /// The loss has reported a label that is out of range.
  bool counted;
  const T* logits;
  S shift, rest;

  SHARDGRAD_PORTABLE Probabilities(const CrossEntropyCall& loss, std::int64_t row)
      : first(row * loss.stride()),
        label(loss.labels.as<std::int64_t>()[row]),
        counted(label != loss.ignore_index && label >= 0 && label < loss.rows.width),
        logits(elements_of<T>(loss.logits, first)),
        shift(loss.log_sums.as<S>()[2 * row]),
        rest(loss.log_sums.as<S>()[2 * row + 1]) {}

  template <class At>
  SHARDGRAD_PORTABLE auto operator()(At at) const {
    return math::exp(at.load(logits) - shift - rest);
  }
};

template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const CrossEntropyBackward& kernel, Row row) {
  const Probabilities<T> p(kernel.loss, row.index);
  const TotalFrom<T> dlogits(kernel.dlogits, p.first);
  row.each([=, g = kernel.g.as<Computed<T>>()[row.index]](auto at) {
    dlogits.add(at, p.counted ? g * (p(at) - at.is(p.label)) : decltype(p(at)){});
  });
}

// With H = Σ h p: dlogits = g p (h − H), and dg = H − h[label].
template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const CrossEntropyDoubleBackward& kernel, Row row) {
  using S = Computed<T>;
  const Probabilities<T> p(kernel.loss, row.index);
  const T* h = elements_of<T>(kernel.h, p.first);
  const S mean = p.counted ? sum_over<S>(row, [=](auto at) { return at.load(h) * p(at); }) : 0;
  if (row.leads()) {
    TotalFrom<S>(kernel.dg, row.index).add_one(p.counted ? mean - convert<S>(h[p.label]) : 0);
  }
  const TotalFrom<T> dlogits(kernel.dlogits, p.first);
  if (!dlogits.wanted()) return;
  row.each([=, g = kernel.g.as<S>()[row.index]](auto at) {
    dlogits.add(at, p.counted ? g * (p(at) * (at.load(h) - mean)) : decltype(p(at)){});
  });
}

}  // namespace shardgrad::detail
