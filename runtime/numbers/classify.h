#pragma once

/// Tests for NaN and infinity. Unless they are inlined, those of <cmath> are weak symbols, for
/// which the linker may take the copies of a host that is built with -ffast-math.
namespace shardgrad::detail {

inline bool is_nan(double x) { return __builtin_isnan(x) != 0; }
inline bool is_infinite(double x) { return __builtin_isinf(x) != 0; }
inline bool is_finite(double x) { return __builtin_isfinite(x) != 0; }

}  // namespace shardgrad::detail
