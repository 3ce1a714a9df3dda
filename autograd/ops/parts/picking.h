#pragma once

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Which entries of a table are picked: whole slices along a dimension, or single elements.
struct Picking {
  const char* op;
  std::size_t dim;
  bool per_element;
};

/// Joins `picked` to those entries of the table, in place.
void join_picked(const Picking& picking, Joining joining, const Array& table, const Array& index,
                 const Array& picked);

/// `work(corner, part)` in place of the corner of x that the indices cover, where `part` is that of
/// the source. It first checks the operands of an op such as `scatter_add`.
Tensor scatter_with(const Picking& picking, const Tensor& x, const Tensor& index,
                    const Tensor& source, FunctionRef<Tensor(const Tensor&, const Tensor&)> work);

}  // namespace shardgrad::detail
