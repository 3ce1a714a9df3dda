#pragma once

/// The constants of GELU, which is x Φ(x), or by its approximation x sigmoid(z) for
/// z = `kGeluLinear` (x + `kGeluCubic` x³).
namespace shardgrad::detail {

inline constexpr double kRsqrt2 = 0.70710678118654752440;
inline constexpr double kRsqrt2Pi = 0.39894228040143267794;
inline constexpr double kGeluLinear = 4 * kRsqrt2Pi;
inline constexpr double kGeluCubic = 0.044715;

/// Beyond this, either GELU is a straight line even in float64. Its derivatives keep x within it,
/// since a power of x could overflow where a density is 0.
inline constexpr double kGeluReach = 40;

}  // namespace shardgrad::detail
