#pragma once

#include "shardgrad/runtime/memory/array.h"

/// Matrices whose rows, on a GPU, start at multiples of 16 bytes. cuBLAS has only slow kernels for
/// any others, such as the dense logits of GPT-2's 50,257 tokens.
namespace shardgrad::detail {

/// How many unused elements follow each row of that width.
inline std::int64_t row_padding(std::int64_t width, DType dtype, Device device) {
  const auto step = static_cast<std::int64_t>(16 / element_size(dtype));
  return device.type == DeviceType::Cpu ? 0 : (step - width % step) % step;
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
