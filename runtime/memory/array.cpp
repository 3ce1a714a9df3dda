#include "shardgrad/runtime/memory/array.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Array Array::empty(const char* op, const Dims& shape, DType dtype, Device device) {
  return over(std::make_shared<Storage>(checked_count(op, shape), dtype, device), shape);
}

Array Array::over(StoragePtr storage, const Dims& shape) {
  return {std::move(storage), shape, dense_strides(shape), 0};
}

bool Array::dense() const {
  std::int64_t expected = 1;
  bool in_order = true;
  for (std::size_t i = rank(); i-- > 0;) {
    in_order = in_order && (shape[i] == 1 || strides[i] == expected);
    expected *= shape[i];
  }
  return in_order || expected == 0;
}

bool Array::has_strides(const Dims& others) const {
  for (std::size_t dim = 0; dim < rank(); ++dim) {
    if (shape[dim] != 1 && strides[dim] != others[dim]) return false;
  }
  return true;
}

bool Array::repeats() const {
  for (std::size_t i = 0; i < rank(); ++i) {
    if (shape[i] > 1 && strides[i] == 0) return size() > 0;
  }
  return false;
}

std::optional<Array> Array::viewed(const Dims& to) const {
  if (dense()) return as(to);
  // From the last dimension: each new size must divide what is left of an evenly strided run.
  Array out = as(to);
  std::size_t next = rank();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t i = to.size(); i-- > 0;) {
    while (left % to[i] != 0) {
      --next;
      if (shape[next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return std::nullopt;
      left *= shape[next];
    }
    out.strides[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return out;
}

Array Array::expanded(const Dims& to) const {
  Array out{storage, to, to, offset};
  const std::size_t added = to.size() - rank();
  for (std::size_t i = 0; i < to.size(); ++i) {
    out.strides[i] = i >= added && shape[i - added] == to[i] ? strides[i - added] : 0;
  }
  return out;
}

Array Array::unexpanded() const {
  Array out = *this;
  for (std::size_t i = 0; i < rank(); ++i) {
    if (strides[i] == 0 && shape[i] > 1) out.shape[i] = 1;
  }
  return out;
}

Array Array::permuted(const Dims& order) const {
  Array out = *this;
  for (std::size_t i = 0; i < rank(); ++i) {
    out.shape[i] = shape[order[i]];
    out.strides[i] = strides[order[i]];
  }
  return out;
}

Array Array::transposed(std::size_t a, std::size_t b) const {
  Array out = *this;
  std::swap(out.shape[a], out.shape[b]);
  std::swap(out.strides[a], out.strides[b]);
  return out;
}

Array Array::sliced(std::size_t dim, std::int64_t start, std::int64_t length,
                    std::int64_t step) const {
  Array out = *this;
  out.shape[dim] = length;
  if (length > 0) out.offset += start * strides[dim];
  if (length > 1) out.strides[dim] *= step;
  return out;
}

Array Array::selected(std::size_t dim, std::int64_t index) const {
  Array out = sliced(dim, index, 1);
  out.shape.erase(dim);
  out.strides.erase(dim);
  return out;
}

std::string describe(const Array& array) {
  const Backing* backing = array.storage->backing();
  const std::string name = backing != nullptr ? backing->name() : "";
  return name.empty() ? text("a tensor of shape {}", array.shape) : text("'{}'", name);
}

}  // namespace shardgrad::detail
