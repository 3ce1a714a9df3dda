#pragma once

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/interface/rows.h"

namespace shardgrad::detail {

/// The rows that lie along a shape's last dimension. A scalar is one row.
inline Rows rows_in(const Dims& shape) {
  const Axis axis = axis_of(shape, shape.size() - 1);
  return {axis.outer, axis.length};
}

/// `launch`, for the row kernel that `make` builds of the operands. The first has the rows' dtype.
inline void run_rows(const char* op, Rows rows, std::initializer_list<Use> uses,
                     FunctionRef<RowKernel(const Launch&)> make) {
  launch(
      op, uses,
      [&](const Launch& call) {
        call.backend.run_rows(call.stream, {call[0].dtype, rows, make(call)});
      },
      Takes::AnyDType);
}

}  // namespace shardgrad::detail
