#pragma once

#include "shardgrad/runtime/dims.h"

namespace shardgrad::detail {

/// A dense array seen from one dimension, or a run of them: [outer, length, inner].
struct Axis {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// A run of indices, such as a tensor's elements in row-major order.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  friend bool operator==(Range, Range) = default;
};

/// The product of a shape that is known to be valid.
inline std::int64_t count(const Dims& shape) {
  std::int64_t product = 1;
  for (const std::int64_t size : shape) product *= size;
  return product;
}

/// The product of a caller's shape. Throws for a negative size, or if its bytes would overflow.
std::int64_t checked_count(const char* op, const Dims& shape);

/// Row-major strides.
Dims dense_strides(const Dims& shape);

/// A caller's dimension, which may count from the end, as an index. A scalar has dimension 0.
std::size_t checked_dim(const char* op, std::int64_t dim, const Dims& shape);

/// The same for a dimension that is to be added, and so may also come last.
std::size_t checked_new_dim(const char* op, std::int64_t dim, const Dims& shape);

/// Some of a shape's dimensions.
struct DimSet {
  std::uint32_t bits = 0;

  bool has(std::size_t dim) const { return (bits >> dim & 1U) != 0; }
};

/// A caller's dimensions, where none means all. Throws if one comes twice.
DimSet checked_dims(const char* op, const Dims& dims, const Dims& shape);

/// The shape without some dimensions, or if `keepdim` with a size of 1 in each.
Dims reduced_shape(const Dims& shape, DimSet dims, bool keepdim);

/// The shape to which both broadcast.
Dims broadcast_shapes(const char* op, const Dims& a, const Dims& b);

/// Whether `from` can be expanded to `to`.
bool broadcasts_to(const Dims& from, const Dims& to);

/// The sizes from `first` up to `last`.
Dims subshape(const Dims& shape, std::size_t first, std::size_t last);

/// The shape seen from its dimensions `first` up to `last`.
Axis axis_of(const Dims& shape, std::size_t first, std::size_t last);

/// The shape seen from one dimension. A scalar is a row of one element.
inline Axis axis_of(const Dims& shape, std::size_t dim) {
  return shape.empty() ? Axis{} : axis_of(shape, dim, dim + 1);
}

}  // namespace shardgrad::detail
