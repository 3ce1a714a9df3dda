#pragma once

#include <functional>

#include "shardgrad/autograd/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/// \file
/// Tensors over memory of the host application's. Each call says who owns that memory.
///
/// The library cannot see the host's own writes. A graph that saved such a tensor would use the
/// new values, so finish the backward pass first. Nor does it know the host's CUDA streams: their
/// work on a buffer must be done before a call here. Its own is done when the buffer's last tensor
/// has gone, and when `copy_buffer` returns.

namespace shardgrad {

/// Where and how a buffer's elements lie.
struct BufferOptions {
  std::optional<Dims> strides{};  ///< In elements, and not negative; by default row-major.
  Device device = Device::cpu();  ///< Where the buffer is, and so where the tensor is.
};

/// An element of a buffer of float16, which C++20 has no type for. Cast the buffer's pointer to it.
struct Float16Bits {
  std::uint16_t bits;  ///< As IEEE 754 lays them out.
};

namespace detail {

template <class T>
constexpr DType buffer_dtype() {
  constexpr DType dtype = dtype_of<std::remove_const_t<T>>();
  static_assert(
      sizeof(T) == element_size(dtype) && (dtype != DType::Int64 || std::is_signed_v<T>),
      "a buffer holds float, double, std::int64_t or bool; copy_buffer takes narrower types too");
  return dtype;
}

Tensor over_buffer(const char* op, const void* data, bool writable, DType dtype, const Dims& shape,
                   const BufferOptions& options, std::function<void()> release = {});

/// A copy of a buffer of numbers that no `DType` has. Their kind is 'I', 'U' or 'F'.
Tensor converted_buffer(const char* op, const void* data, char kind, std::size_t bits,
                        const Dims& shape, const BufferOptions& options);

}  // namespace detail

/// A tensor with a copy of the buffer, which the caller keeps. Integers of up to 32 bits become
/// int64, and `Float16Bits` become float32.
template <class T>
Tensor copy_buffer(const T* data, const Dims& shape, const BufferOptions& options = {}) {
  constexpr bool half = std::is_same_v<T, Float16Bits>;
  if constexpr (half || (std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) < 8)) {
    constexpr char kind = half ? 'F' : std::is_signed_v<T> ? 'I' : 'U';
    return detail::converted_buffer("copy_buffer", data, kind, 8 * sizeof(T), shape, options);
  } else {
    return detail::over_buffer("copy_buffer", data, false, detail::buffer_dtype<T>(), shape,
                               options)
        .clone();
  }
}

/// A tensor over the buffer itself, which must outlive it, its views and their graphs. If `T` is
/// const, a write to the tensor throws.
template <class T>
Tensor borrow_buffer(T* data, const Dims& shape, const BufferOptions& options = {}) {
  return detail::over_buffer("borrow_buffer", data, !std::is_const_v<T>, detail::buffer_dtype<T>(),
                             shape, options);
}

/// A tensor that owns the buffer, and calls `release`, on any thread, once nothing uses it. If
/// this call throws, the buffer is still the caller's.
template <class T>
Tensor adopt_buffer(T* data, const Dims& shape, const std::function<void()>& release,
                    const BufferOptions& options = {}) {
  return detail::over_buffer("adopt_buffer", data, !std::is_const_v<T>, detail::buffer_dtype<T>(),
                             shape, options, release);
}

/// A tensor that owns a DLPack tensor, with no copy. If this throws, that is still the caller's.
/// One of float16, or of integers of up to 32 bits, is converted as by `copy_buffer`, and deleted.
Tensor from_dlpack(DLManagedTensor* managed);

/// Shares a plain tensor's elements, with no copy, until the result's deleter is called.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// `from_dlpack` for a tensor of DLPack 1. If that is read-only, a write to the result throws.
Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed);

/// `to_dlpack` for DLPack 1. A tensor over a const buffer is marked as read-only.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

}  // namespace shardgrad
