#pragma once

#include "shardgrad/kernels/portable/gelu.h"
#include "shardgrad/kernels/portable/rows/row.h"

/// The derivatives of the activations. The compiler drops the terms that an order does not use.
namespace shardgrad::detail {

/// A function's value and its first `N` − 1 derivatives.
template <class V, std::size_t N>
using Jet = std::array<V, N>;

template <class S, class V>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline Jet<V, 4> sigmoid_jet(V z) {
  const V s = S(1) / (S(1) + math::exp(V{} - z));
  const V slope = s * (S(1) - s);
  return {s, slope, slope * (S(1) - S(2) * s), slope * (S(1) - S(6) * slope)};
}

/// The jet of (x f)′, from f's.
template <class S, class V>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline Jet<V, 3> slope_of_gated(V x, const Jet<V, 4>& f) {
  return {f[0] + x * f[1], S(2) * f[1] + x * f[2], S(3) * f[2] + x * f[3]};
}

// (x Φ)′ = Φ + x d for the density d, whose own slope is −x d.
template <class S, class V>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline Jet<V, 3> gelu_slope_jet(V x) {
  const V x2 = x * x;
  const V d = S(kRsqrt2Pi) * math::exp(S(-0.5) * x2);
  return {S(0.5) * (S(1) + math::erf(x * S(kRsqrt2))) + x * d, d * (S(2) - x2),
          d * x * (x2 - S(4))};
}

template <class S, class V>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline Jet<V, 3> gelu_tanh_slope_jet(V x) {
  constexpr S c = S(kGeluLinear), k = S(kGeluLinear * kGeluCubic);
  const Jet<V, 4> s = sigmoid_jet<S>(x * (c + k * x * x));
  const V z1 = c + 3 * k * x * x;
  const V z2 = 6 * k * x;
  return slope_of_gated<S>(x, {s[0], s[1] * z1, s[2] * z1 * z1 + s[1] * z2,
                               (s[3] * z1 * z1 + S(3) * s[2] * z2) * z1 + 6 * k * s[1]});
}

template <class S, class V>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline Jet<V, 3> jet_of(Curve curve, V x) {
  const V minus_two = V{} - S(2);
  switch (curve) {
    case Curve::TanhSlope:
      return {S(1) - x * x, minus_two * x, minus_two};
    case Curve::SigmoidSlope:
      return {x * (S(1) - x), S(1) + minus_two * x, minus_two};
    case Curve::GeluSlope:
      return gelu_slope_jet<S>(math::within(x, S(kGeluReach)));
    case Curve::GeluTanhSlope:
      return gelu_tanh_slope_jet<S>(math::within(x, S(kGeluReach)));
    case Curve::SiluSlope:
    case Curve::Silu:
      break;
  }
  const Jet<V, 4> s = sigmoid_jet<S>(x);
  const Jet<V, 3> slope = slope_of_gated<S>(x, s);
  return curve == Curve::Silu ? Jet<V, 3>{x * s[0], slope[0], slope[1]} : slope;
}

/// A row of an operand that may be one element.
template <class T>
struct RowOrSingle {
  const T* data;
  bool single;

  template <class At>
  SHARDGRAD_PORTABLE auto load(At at) const {
    using V = decltype(at.load(data));
    return single ? V(convert<Computed<T>>(*data) - V{}) : at.load(data);
  }
};

template <class T, class Row, int kOrder>
SHARDGRAD_PORTABLE void run_row(const CurveTerms<kOrder>& kernel, Row row) {
  const std::int64_t first = row.index * row.width;
  if (row.width > kernel.size - first) row.width = kernel.size - first;
  const auto in = [&](std::size_t i) {
    return RowOrSingle<T>{elements_of<const T>(kernel.in[i], kernel.single[i] ? 0 : first),
                          kernel.single[i]};
  };
  const auto out = [&](std::size_t i) { return TotalFrom<T>(kernel.out[i], first); };
  row.each([curve = kernel.curve, u = in(0), x = in(1), h = in(2), a = in(3), b = in(4),
            du = out(0), dx = out(1), dh = out(2)](auto at) {
    const auto f = jet_of<Computed<T>>(curve, x.load(at));
    const auto us = u.load(at);
    if (kOrder == 0) return du.add(at, us * f[0]);
    const auto hs = h.load(at);
    if (kOrder == 1) {
      if (du.wanted()) du.add(at, hs * f[0]);
      if (dx.wanted()) dx.add(at, hs * (us * f[1]));
      return;
    }
    std::remove_const_t<decltype(us)> for_u{}, for_x{}, for_h{};
    if (a.data != nullptr) {
      const auto as = a.load(at);
      for_x = hs * (as * f[1]);
      for_h = as * f[0];
    }
    if (b.data != nullptr) {
      const auto bs = b.load(at);
      for_u = hs * (bs * f[1]);
      for_x = for_x + hs * (bs * (us * f[2]));
      for_h = for_h + bs * (us * f[1]);
    }
    if (du.wanted()) du.add(at, for_u);
    if (dx.wanted()) dx.add(at, for_x);
    if (dh.wanted()) dh.add(at, for_h);
  });
}

}  // namespace shardgrad::detail
