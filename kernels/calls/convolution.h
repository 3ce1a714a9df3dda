#pragma once

#include "shardgrad/kernels/interface/images.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

struct Convolution : ConvolutionShape {
  const char* op;

  /// Writes the factor `wanted`, which is dense, or adds to it if not `fresh`. Only the number of a
  /// factor's elements counts, and not its shape. Where no library does it, the pixels are
  /// unfolded, or else transformed, a tile at a time.
  void compute(Factor wanted, std::array<Array, 3> factors, bool fresh) const;
};

}  // namespace shardgrad::detail
