#include "shardgrad/runtime/memory/shape.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

std::int64_t checked_count(const char* op, const Dims& shape) {
  // Empty shapes are bounded too, since their strides are products of the other sizes.
  std::int64_t bound = 16;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("{}: the shape {} has a negative size", op, shape);
    if (__builtin_mul_overflow(bound, std::max<std::int64_t>(size, 1), &bound)) {
      fail("{}: the shape {} has too many elements to address", op, shape);
    }
  }
  return count(shape);
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= std::max<std::int64_t>(shape[i], 1);
  }
  return strides;
}

std::size_t checked_dim(const char* op, std::int64_t dim, const Dims& shape) {
  const auto rank = std::max<std::int64_t>(static_cast<std::int64_t>(shape.size()), 1);
  if (dim < -rank || dim >= rank) {
    fail("{}: dimension {} is out of range for {}; use {} to {}", op, dim, shape, -rank, rank - 1);
  }
  return static_cast<std::size_t>(dim < 0 ? dim + rank : dim);
}

std::size_t checked_new_dim(const char* op, std::int64_t dim, const Dims& shape) {
  const auto places = static_cast<std::int64_t>(shape.size()) + 1;
  if (shape.size() == Dims::kCapacity) {
    fail("{}: {} has the most dimensions there can be", op, shape);
  }
  if (dim < -places || dim >= places) {
    fail("{}: dimension {} is out of range for {}; use {} to {}", op, dim, shape, -places,
         places - 1);
  }
  return static_cast<std::size_t>(dim < 0 ? dim + places : dim);
}

DimSet checked_dims(const char* op, const Dims& dims, const Dims& shape) {
  DimSet set{dims.empty() ? ~0U : 0U};
  for (const std::int64_t dim : dims) {
    const std::size_t index = checked_dim(op, dim, shape);
    if (set.has(index)) fail("{}: {} names dimension {} of {} twice", op, dims, index, shape);
    set.bits |= 1U << index;
  }
  return set;
}

Dims reduced_shape(const Dims& shape, DimSet dims, bool keepdim) {
  Dims sizes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (keepdim || !dims.has(i)) sizes.push_back(dims.has(i) ? 1 : shape[i]);
  }
  return sizes;
}

Dims broadcast_shapes(const char* op, const Dims& a, const Dims& b) {
  Dims out = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& size = out[out.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      fail("{}: {} and {} do not broadcast; from the last dimension, sizes must be equal or 1", op,
           a, b);
    }
  }
  return out;
}

bool broadcasts_to(const Dims& from, const Dims& to) {
  if (from.size() > to.size()) return false;
  return std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; });
}

Dims subshape(const Dims& shape, std::size_t first, std::size_t last) {
  Dims out;
  for (std::size_t i = first; i < last; ++i) out.push_back(shape[i]);
  return out;
}

Axis axis_of(const Dims& shape, std::size_t first, std::size_t last) {
  Axis axis;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    (i < first ? axis.outer : i < last ? axis.length : axis.inner) *= shape[i];
  }
  return axis;
}

}  // namespace shardgrad::detail
