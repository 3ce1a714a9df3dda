#pragma once

#include <optional>

#include "shardgrad/runtime/memory/shape.h"
#include "shardgrad/runtime/memory/storage.h"

namespace shardgrad::detail {

/// A strided view of a storage. Its methods move no data and trust their arguments.
struct Array {
  StoragePtr storage;
  Dims shape;
  Dims strides;  ///< In elements, and never negative.
  std::int64_t offset = 0;

  /// A new dense array, uninitialised. Throws, naming `op`, for a shape that cannot exist.
  static Array empty(const char* op, const Dims& shape, DType dtype, Device device);
  /// All of a storage, densely, in the given shape.
  static Array over(StoragePtr storage, const Dims& shape);

  bool defined() const { return storage != nullptr; }
  DType dtype() const { return storage->dtype(); }
  Device device() const { return storage->device(); }
  std::size_t rank() const { return shape.size(); }
  std::int64_t size() const { return count(shape); }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * element_size(dtype()); }

  /// Whether the elements lie in row-major order with no gaps.
  bool dense() const;
  /// Whether this is the whole storage, in order.
  bool whole() const { return offset == 0 && size() == storage->size() && dense(); }
  /// Whether it has these strides, in each dimension whose size is not 1.
  bool has_strides(const Dims& others) const;
  /// Whether several indices name one element, as after an expansion.
  bool repeats() const;

  /// The same elements in another shape, if strides can express that.
  std::optional<Array> viewed(const Dims& to) const;
  /// A dense array in another shape.
  Array as(const Dims& to) const { return {storage, to, dense_strides(to), offset}; }
  /// A dense array as one row.
  Array flat() const { return as(size()); }
  Array expanded(const Dims& to) const;
  /// With a size of 1 in each dimension that only repeats its elements.
  Array unexpanded() const;
  Array permuted(const Dims& order) const;
  Array transposed(std::size_t a, std::size_t b) const;
  Array sliced(std::size_t dim, std::int64_t start, std::int64_t length,
               std::int64_t step = 1) const;
  Array selected(std::size_t dim, std::int64_t index) const;
};

/// How an error names an array: by the parameter behind it, or else by its shape.
std::string describe(const Array& array);

}  // namespace shardgrad::detail
