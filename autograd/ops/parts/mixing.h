#pragma once

#include "shardgrad/autograd/engine/record.h"

namespace shardgrad::detail {

/// x, for an op that mixes its indices along `dim`, but is made of ops that only move them. So
/// `laplacian` learns of it.
inline Tensor to_be_mixed(const char* op, const Tensor& x, std::size_t dim) {
  if (x.dim() == 0 || !is_floating(x.dtype())) return x;
  return record(op, array_of(op, x), {x}, {}, [](NodeContext& c) { c.give(0, c.cotangent()); },
                {Footprint::along(dim, x.dim())});
}

}  // namespace shardgrad::detail
