#pragma once

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/portable/functors.h"

namespace shardgrad::detail {

/// Writes `F` of the inputs to `out`, computing in `compute` or else as befits `out`.
/// The output may be one of the inputs, but must not overlap them otherwise.
template <class F>
void map(const char* op, const Array& out, std::initializer_list<Input> inputs,
         std::optional<DType> compute = {}) {
  map(op, functors::All::index_of<F>(), compute_dtype(compute.value_or(out.dtype())), out,
      std::span(inputs.begin(), inputs.size()));
}

}  // namespace shardgrad::detail
