#include "shardgrad/kernels/calls/reduce.h"

#include <cmath>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {

Array reduced(const char* op, Reducer kind, const Array& array, DimSet dims) {
  const DType dtype = compute_dtype(array.dtype());
  const Array in = densified(array, is_floating(dtype) ? kernel_dtype(array) : dtype);
  // The kernel takes one run of adjacent dimensions, here the last; others follow by recursion.
  std::size_t last = in.rank();
  while (last > 0 && (!dims.has(last - 1) || in.shape[last - 1] == 1)) --last;
  std::size_t first = last;
  while (first > 0 && (dims.has(first - 1) || in.shape[first - 1] == 1)) --first;

  Dims shape = in.shape;
  bool more = false;
  for (std::size_t i = 0; i < last; ++i) {
    if (i >= first) shape[i] = 1;
    more = more || (dims.has(i) && shape[i] != 1);
  }
  Array out = Array::empty(op, shape, kind == Reducer::ArgMax ? DType::Int64 : dtype, in.device());
  const Axis axis = axis_of(in.shape, first, last);
  if (axis.length == 0) {
    assign(out, kind == Reducer::Mean ? Scalar(NAN) : Scalar(0));
  } else {
    launch(op, {reading(in), writing(out)}, [&](const Launch& call) {
      call.backend.reduce(call.stream, kind, axis, call[0], call[1]);
    });
  }
  return more ? reduced(op, kind, out, dims) : out;
}

void sum_rows(const char* op, const Array& sum, const Array& rows, bool fresh) {
  if (!fresh || rows.shape[0] == 0 || sum.dtype() != widened(rows.dtype())) {
    return accumulate(sum, reduced(op, Reducer::Sum, rows, {1}).flat(), fresh);
  }
  launch(op, {reading(rows), writing(sum)}, [&](const Launch& call) {
    call.backend.reduce(call.stream, Reducer::Sum, axis_of(rows.shape, 0), call[0], call[1]);
  });
}

}  // namespace shardgrad::detail
