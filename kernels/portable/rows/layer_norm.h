#pragma once

#include "shardgrad/kernels/portable/moments.h"
#include "shardgrad/kernels/portable/rows/row.h"

/// Layer norm and RMS norm. With n the normalised row and r its scale, n changes by r P dx, where
/// P v = v − mean(v) − n mean(v n). Without centring, mean(v) drops out. P is its own transpose.
namespace shardgrad::detail {

/// What P takes away from a row v.
template <class S>
struct Overlap {
  S mean, with_n;

  /// From the sums of v and v n over a row.
  template <class Sum>
  SHARDGRAD_PORTABLE static Overlap of(Sum v, Sum v_n, std::int64_t width, bool centred) {
    return {centred ? S(v / Sum(width)) : 0, S(v_n / Sum(width))};
  }

  template <class V>
  SHARDGRAD_PORTABLE V projected(V v, V n) const {
    return v - mean - n * with_n;
  }
};

/// One row, from a column on.
template <class T>
struct NormalisedRow {
  const T* x;
  const T* weight;
  Moments<Computed<T>> moments;

  SHARDGRAD_PORTABLE NormalisedRow(const Normalised& norm, std::int64_t row, std::int64_t first)
      : x(norm.x.as<T>() + first),
        weight(norm.weight.as<T>()),
        moments(Moments<Computed<T>>::load(norm.statistics.as<Computed<T>>(), row)) {}

  template <class At>
  SHARDGRAD_PORTABLE auto operator()(At at) const {
    return moments.normalised(at.load(x));
  }
  template <class At, class V>
  SHARDGRAD_PORTABLE V weighted(At at, V v) const {
    return weight != nullptr ? v * at.load(weight) : v;
  }
};

template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const LayerNorm& kernel, Row row) {
  using S = Computed<T>;
  const T* x = kernel.norm.x.as<T>() + row.index * row.width;
  const Moments<S> moments =
      moments_of(convert<S>(x[0]), kernel.norm.centred, S(kernel.eps), [=](auto f) {
        const auto sum = row.sums([=](auto at) { return std::array{f(at.load(x))}; })[0];
        return S(sum / decltype(sum)(row.width));
      });
  if (row.leads()) moments.store(kernel.norm.statistics.as<S>(), row.index);
  T* y = kernel.y.as<T>() + row.index * row.width;
  row.each([=, weight = kernel.norm.weight.as<T>(), bias = kernel.bias.as<T>()](auto at) {
    auto value = moments.normalised(at.load(x));
    if (weight != nullptr) value = value * at.load(weight);
    if (bias != nullptr) value = value + at.load(bias);
    at.store(y, value);
  });
}

// dx = r P h, for h = g weight.
template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const LayerNormBackward& kernel, Row row) {
  const std::int64_t first = row.index * row.width;
  const NormalisedRow<T> n(kernel.norm, row.index, first);
  const auto h = [n, g = kernel.g.as<T>() + first](auto at) { return n.weighted(at, at.load(g)); };
  const auto sums = row.sums([=](auto at) {
    const auto hs = h(at);
    return std::array{hs, hs * n(at)};
  });
  const auto of_h = Overlap<Computed<T>>::of(sums[0], sums[1], row.width, kernel.norm.centred);
  const TotalFrom<T> dx(kernel.dx, first);
  row.each([=](auto at) { dx.add(at, n.moments.scale * of_h.projected(h(at), n(at))); });
}

// dg = weight r P a + b n, and dx = r P (g b) − n (γ − 3 α β) − β ã − α h̃. Here ã and h̃ are r times
// the centred a and h, so that r² never stands alone, and α, β and γ are the means of ã n, h̃ n and
// ã h̃.
template <class T, class Row>
SHARDGRAD_PORTABLE void run_row(const LayerNormDoubleBackward& kernel, Row row) {
  using S = Computed<T>;
  const std::int64_t first = row.index * row.width;
  const NormalisedRow<T> n(kernel.norm, row.index, first);
  const S r = n.moments.scale;
  const T* g = kernel.g.as<T>() + first;
  const T* a = elements_of<T>(kernel.a, first);
  const S* b = kernel.b.as<S>();
  const TotalFrom<T> dx(kernel.dx, first), dg(kernel.dg, first);
  const auto h = [=](auto at) { return n.weighted(at, at.load(g)); };

  Overlap<S> of_a{}, of_h{}, of_gb{};
  S along_n = 0;
  if (a != nullptr) {
    const auto sums = row.sums([=](auto at) {
      const auto as = at.load(a), hs = h(at), ns = n(at);
      return std::array{as, as * ns, hs, hs * ns};
    });
    of_a = Overlap<S>::of(sums[0], sums[1], row.width, kernel.norm.centred);
    of_h = Overlap<S>::of(sums[2], sums[3], row.width, kernel.norm.centred);
    if (kernel.overlaps.data != nullptr && row.leads()) {
      kernel.overlaps.as<Overlap<S>>()[row.index] = of_a;
    }
  }
  const S alpha = r * of_a.with_n, beta = r * of_h.with_n;
  const auto a_tilde = [=](auto at) { return r * (at.load(a) - of_a.mean); };
  const auto h_tilde = [=](auto at) { return r * (h(at) - of_h.mean); };
  if (a != nullptr && dx.wanted()) {
    const S sum = sum_over<S>(row, [=](auto at) { return a_tilde(at) * h_tilde(at); });
    along_n = sum / S(row.width) - 3 * alpha * beta;
  }
  if (b != nullptr && dx.wanted()) {
    const auto sums = row.sums([=](auto at) {
      const auto gb = at.load(g) * at.load(b);
      return std::array{gb, gb * n(at)};
    });
    of_gb = Overlap<S>::of(sums[0], sums[1], row.width, kernel.norm.centred);
  }
  if (!dx.wanted() && !dg.wanted()) return;

  row.each([=](auto at) {
    const auto ns = n(at);
    std::remove_const_t<decltype(ns)> for_x{}, for_g{};
    if (a != nullptr) {
      const auto as = a_tilde(at);
      for_x = for_x - (ns * along_n + beta * as + alpha * h_tilde(at));
      for_g = n.weighted(at, as - ns * alpha);
    }
    if (b != nullptr) {
      const auto bs = at.load(b);
      for_x = for_x + r * of_gb.projected(at.load(g) * bs, ns);
      for_g = for_g + bs * ns;
    }
    if (dx.wanted()) dx.add(at, for_x);
    if (dg.wanted()) dg.add(at, for_g);
  });
}

/// One row's terms of the weight's gradient, from element `first` of x on: g n, or else g r P a.
template <class T>
class WeightTerms {
 public:
  SHARDGRAD_PORTABLE WeightTerms(const NormColumns& kernel, std::int64_t row, std::int64_t first)
      : n_(kernel.norm, row, first), a_(elements_of<T>(kernel.a, first)) {
    if (a_ != nullptr) of_a_ = kernel.overlaps.as<Overlap<Computed<T>>>()[row];
  }

  template <class At, class V>
  SHARDGRAD_PORTABLE V operator()(At at, V g) const {
    return g * (a_ != nullptr ? n_.moments.scale * of_a_.projected(at.load(a_), n_(at)) : n_(at));
  }

 private:
  NormalisedRow<T> n_;
  const T* a_;
  Overlap<Computed<T>> of_a_{};
};

}  // namespace shardgrad::detail
