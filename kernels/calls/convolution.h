#pragma once

#include "shardgrad/kernels/portable/window.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// A convolution is a sum of products of three factors: a pixel, a tap of a filter, and what the
/// result is multiplied by at a position. Any two factors give the third.
struct Convolution {
  enum Factor : std::uint8_t {
    Pixels,     ///< [images, channels, the sides' sizes].
    Filters,    ///< [filters, channels / groups, the sides' kernels].
    Positions,  ///< [images, filters, the sides' outs].
  };

  const char* op;
  Window window;
  std::int64_t filters, groups;

  /// Writes the factor `wanted`, which is dense, or adds to it if not `fresh`. Only the number of a
  /// factor's elements counts, and not its shape. The pixels are unfolded, or else transformed, a
  /// tile at a time.
  void compute(Factor wanted, std::array<Array, 3> factors, bool fresh) const;
};

}  // namespace shardgrad::detail
