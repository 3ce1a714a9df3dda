#pragma once

#include <array>
#include <cstdint>

#include "shardgrad/kernels/portable/range.h"

namespace shardgrad::detail {

/// What normalises a row: x becomes (x − origin − mean) × scale.
///
/// The origin is a number near the row's mean. The mean of a row far from 0 would round by much of
/// the row's spread, while the mean of its distances from the origin does not. A row that is not to
/// be centred has 0 for both.
template <class S>
struct Moments {
  S origin, mean, scale;

  /// A row's statistics are these three numbers, in this order.
  SHARDGRAD_PORTABLE static Moments load(const S* statistics, std::int64_t row) {
    return {statistics[3 * row], statistics[3 * row + 1], statistics[3 * row + 2]};
  }
  SHARDGRAD_PORTABLE void store(S* statistics, std::int64_t row) const {
    statistics[3 * row] = origin;
    statistics[3 * row + 1] = mean;
    statistics[3 * row + 2] = scale;
  }

  template <class V>
  SHARDGRAD_PORTABLE V normalised(V x) const {
    return (x - origin - mean) * scale;
  }
};

/// The mean and the variance of a row's distances from the origin, each times `factor`.
/// `mean_of(f)` is the mean of f(x) over the row.
template <class S, class MeanOf>
[[gnu::always_inline]] SHARDGRAD_PORTABLE inline std::array<S, 2> spread_of(S origin, S factor,
                                                                            bool centred,
                                                                            MeanOf mean_of) {
  const S mean = centred ? mean_of([=](auto x) { return (x - origin) * factor; }) : 0;
  return {mean, mean_of([=](auto x) {
            const auto distance = (x - origin) * factor - mean;
            return distance * distance;
          })};
}

template <class S, class MeanOf>
SHARDGRAD_PORTABLE Moments<S> moments_about(S origin, bool centred, S eps, MeanOf mean_of) {
  const auto [mean, variance] = spread_of(origin, S(1), centred, mean_of);
  const S factor = factor_for_squares(variance + eps);
  if (factor == 1) return {origin, mean, 1 / math::sqrt(variance + eps)};
  const auto [far_mean, far_variance] = spread_of(origin, factor, centred, mean_of);
  return {origin, far_mean / factor, factor / math::sqrt(far_variance + eps * factor * factor)};
}

/// The moments of a row that starts with `first`, which serves as the origin unless it is an
/// outlier.
template <class S, class MeanOf>
SHARDGRAD_PORTABLE Moments<S> moments_of(S first, bool centred, S eps, MeanOf mean_of) {
  const Moments<S> moments = moments_about(centred ? first : 0, centred, eps, mean_of);
  const S deviations = moments.mean * moments.scale;
  return deviations * deviations > 16 ? moments_about(first + moments.mean, centred, eps, mean_of)
                                      : moments;
}

}  // namespace shardgrad::detail
