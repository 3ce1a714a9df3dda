#pragma once

#include <span>

#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/runtime/scalar.h"

namespace shardgrad::detail {

/// An operand of an elementwise kernel: an array, which is broadcast, or a number.
struct Input {
  Input(const Array& from) : array(&from) {}
  Input(Scalar from) : value(from) {}

  const Array* array = nullptr;
  Scalar value;
};

/// The type in which elements of `dtype` are computed: float32, float64 or int64.
constexpr DType compute_dtype(DType dtype) {
  return is_floating(dtype) ? widened(dtype) : DType::Int64;
}

/// Writes a functor of the inputs, computed in `compute`, to `out`. See `map` in elementwise.h.
void map(const char* op, int functor, DType compute, const Array& out,
         std::span<const Input> inputs);

/// Copies, broadcasts and converts, on one device.
void assign(const Array& to, Input from);

/// `sum = addend` if `fresh`, and else `sum += addend`.
void accumulate(const Array& sum, const Array& addend, bool fresh);

/// A new dense array with the same values, as `dtype`.
Array copied(const Array& array, DType dtype);

/// The array itself if it is undefined, or is dense, of `dtype` and not offloaded. Else such a
/// copy.
Array densified(const Array& array, DType dtype);
inline Array densified(const Array& array) {
  return array.defined() ? densified(array, array.dtype()) : array;
}

/// The same elements in another shape: a view if strides can express that, and else a copy.
Array regrouped(const Array& array, const Dims& shape);

/// A new dense array of one value.
Array filled(const Dims& shape, Scalar value, DType dtype, Device device);

/// A dense copy on another device.
Array moved(const Array& array, Device device);

}  // namespace shardgrad::detail
