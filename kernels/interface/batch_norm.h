#pragma once

#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail {

/// Batch norm, or its first or second derivative. Each takes two kernels: one sums over the
/// channels, and the other combines the sums with the elements. In between, the ranks may add up
/// their sums.
///
/// The vectors have a number for each channel, in any floating type, and may be absent.
///
/// | order | elements | vectors                  | results                   | summed         |
/// |-------|----------|--------------------------|---------------------------|----------------|
/// | 0     | x        | weight, bias             | y, the statistics         | d d²           |
/// | 1     | x, g     | weight                   | dx, dweight, dbias        | g gd           |
/// | 2     | x, g, a  | weight, u, and v as bias | those of x, g, the weight | g gd a ad ag   |
///
/// Here g, a, u and v are the cotangents of y, dx, dweight and dbias, and d is x less an origin.
struct BatchNormCall {
  /// A channel's origin, its mean less that, 1 / sqrt(variance + eps), and its variance.
  static constexpr int kStatistics = 4;
  static constexpr int sums_at(int order) { return order == 2 ? 5 : 2; }

  int order = 0;
  Axis axis;  ///< [samples, channels, places]. Only the samples may be none.
  /// How many values a channel has on all ranks, or 0 if the statistics do not depend on x.
  double count = 0;
  double eps = 0;

  Span x, g, a;  ///< x may be absent if no result that is wanted depends on it.
  Span weight, u, bias;
  /// At order 0, each channel's origin. Without it that is the first of its values.
  Span origin;
  /// At order 0, variances to use in place of the batch's. The origins are then the means.
  Span variance;
  Span statistics;  ///< float64 [channels, kStatistics].

  /// float64 [parts, channels, sums_at(order)], or absent if no result depends on them.
  Span sums;
  std::int64_t parts = 0;
  /// float64 [factors, channels, sums_at(order)]: the sums of all ranks, of which each has
  /// multiplied its own by 1 at order 0, by its weight at order 1, and by its weight, 1 and u at
  /// order 2. Absent for a rank alone.
  Span totals;

  std::array<Total, 2> results;
  Span dweight, dbias;
};

/// Moves running statistics towards those of a batch, and counts the batch.
struct RunningCall {
  std::int64_t channels = 0;
  double count = 0;  ///< Of a channel's values: 2 or more, or 0 to move nothing.
  /// The share of the way. If `averages`, it is 1 / the number of batches, with this one.
  double momentum = 0;
  bool averages = false;
  Span statistics;
  Span mean, variance;  ///< In any floating type, or absent.
  Span batches;         ///< One int64, or absent.
};

}  // namespace shardgrad::detail
