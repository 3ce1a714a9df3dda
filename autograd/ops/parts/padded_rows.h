#pragma once

#include <algorithm>

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/array.h"

/// Matrices whose rows start at multiples of `Traits::row_alignment`, whatever their width.
namespace shardgrad::detail {

/// How many unused elements follow each row of that width.
inline std::int64_t row_padding(std::int64_t width, DType dtype, Device device) {
  const std::int64_t multiple = std::max<std::int64_t>(
      traits(device).row_alignment / static_cast<std::int64_t>(element_size(dtype)), 1);
  return (multiple - width % multiple) % multiple;
}

/// A new such matrix, uninitialised.
inline Array empty_padded_rows(const char* op, const Dims& shape, DType dtype, Device device) {
  const std::int64_t stride = shape[1] + row_padding(shape[1], dtype, device);
  return Array::empty(op, {shape[0], stride}, dtype, device).sliced(1, 0, shape[1]);
}

/// The dense matrix that such a one lies in, padding and all. Any other is returned as it is.
inline Array with_padding(const Array& rows) {
  const std::int64_t stride =
      rows.shape[1] + row_padding(rows.shape[1], rows.dtype(), rows.device());
  const bool padded = rows.offset == 0 && rows.strides == Dims{stride, 1} &&
                      rows.storage->size() == rows.shape[0] * stride;
  return padded ? Array::over(rows.storage, {rows.shape[0], stride}) : rows;
}

}  // namespace shardgrad::detail
