#include "shardgrad/autograd/ops/join.h"

#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor record_joined(const Array& joined, const std::vector<Tensor>& tensors, std::size_t along) {
  std::vector<const Array*> operands;
  operands.reserve(tensors.size());
  for (const Tensor& tensor : tensors) operands.push_back(&array_of("cat", tensor));
  inherit_origin(joined, operands);
  Tensor result = wrap(joined);
  const auto tangents = [&](std::span<const Tensor> t) {
    std::vector<Tensor> parts;
    for (const Tensor& like : tensors) {
      const Tensor& part = t[parts.size()];
      parts.push_back(part.defined() ? part : repeated(0, like));
    }
    return std::vector{cat(parts, static_cast<std::int64_t>(along))};
  };
  record_many("cat", tensors, {&result, 1}, {},
              [along](NodeContext& c) {
                std::vector<std::int64_t> sizes;
                for (const Edge& input : c.node().inputs) sizes.push_back(input.shape[along]);
                const std::vector<Tensor> parts =
                    split_with_sizes(c.cotangent(), sizes, static_cast<std::int64_t>(along));
                for (std::size_t i = 0; i < parts.size(); ++i) c.give(i, parts[i]);
              },
              {Footprint::along(along, joined.rank()).moving(), {}, tangents});
  return result;
}

/// The array of which a node's cotangents are the parts, if they lie side by side and fill a
/// storage that nothing else can see.
std::optional<Array> rejoined(const NodeContext& c, std::size_t along) {
  if (!c.cotangent().defined()) return std::nullopt;
  const StoragePtr& storage = array_of("split", c.cotangent()).storage;
  const Dims& shape = c.input(0).shape;
  if (storage->size() != count(shape) || storage->backing() != nullptr ||
      std::cmp_not_equal(storage.use_count(), c.node().outputs)) {
    return std::nullopt;
  }
  const Dims strides = dense_strides(shape);
  std::int64_t start = 0;
  for (std::size_t i = 0; i < c.node().outputs; ++i) {
    const Array& part = optional_array_of(c.cotangent(i));
    if (part.storage != storage || TensorAccess::impl(c.cotangent(i)).use_count() != 1 ||
        part.offset != start * strides[along] || !part.has_strides(strides)) {
      return std::nullopt;
    }
    start += part.shape[along];
  }
  return Array::over(storage, shape);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (tensors.empty()) fail("cat: there are no tensors to join");
  const auto has_shape = [](const Tensor& x) { return array_of("cat", x).shape != Dims{0}; };
  const auto model = std::find_if(tensors.begin(), tensors.end(), has_shape);
  const Array& first = array_of("cat", model == tensors.end() ? tensors.front() : *model);
  if (first.rank() == 0) fail("cat: scalars have no dimension {}; use stack", dim);
  const std::size_t along = checked_dim("cat", dim, first.shape);
  Dims shape = first.shape;
  shape[along] = 0;
  if (first.rank() > 1 && !std::all_of(tensors.begin(), tensors.end(), has_shape)) {
    std::vector<Tensor> alike = tensors;
    for (Tensor& x : alike) x = has_shape(x) ? x : reshape(x, shape);
    return cat(alike, dim);
  }
  DType dtype = first.dtype();
  for (const Tensor& tensor : tensors) {
    Dims sizes = array_of("cat", tensor).shape;
    const std::int64_t length = std::exchange(sizes[along], shape[along]);
    if (sizes != shape) {
      fail("cat: {} and {} differ in more than dimension {}", first.shape, tensor.shape(), dim);
    }
    if (tensor.device() != first.device()) {
      fail("cat: its operands are on {} and on {}; move one with to(device)", first.device(),
           tensor.device());
    }
    shape[along] += length;
    checked_count("cat", shape);
    dtype = promote(dtype, tensor.dtype());
  }

  const Array out = Array::empty("cat", shape, dtype, first.device());
  std::int64_t start = 0;
  for (const Tensor& tensor : tensors) {
    assign(out.sliced(along, start, tensor.shape()[along]), array_of("cat", tensor));
    start += tensor.shape()[along];
  }
  return record_joined(out, tensors, along);
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
  if (tensors.empty()) fail("stack: there are no tensors to join");
  const Dims& shape = array_of("stack", tensors.front()).shape;
  checked_new_dim("stack", dim, shape);
  std::vector<Tensor> slabs;
  for (const Tensor& tensor : tensors) {
    if (array_of("stack", tensor).shape != shape) {
      fail("stack: the shapes {} and {} differ", shape, tensor.shape());
    }
    slabs.push_back(unsqueeze(tensor, dim));
  }
  return cat(slabs, dim);
}

std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim) {
  const Dims& shape = array_of("split", x).shape;
  if (size < 1) fail("split: the size is {}, and must be positive", size);
  const std::int64_t length = axis_of(shape, checked_dim("split", dim, shape)).length;
  std::vector<std::int64_t> sizes(length / size, size);
  if (length % size != 0 || length == 0) sizes.push_back(length % size);
  return split_with_sizes(x, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim) {
  const Dims& shape = array_of("chunk", x).shape;
  if (shape.empty() || chunks < 1 || chunks > INT32_MAX) {
    fail("chunk: cannot make {} chunks of {}", chunks, shape);
  }
  const std::int64_t length = axis_of(shape, checked_dim("chunk", dim, shape)).length;
  // Code that takes q, k and v apart must find all three in an empty tensor too.
  if (length == 0) return std::vector<Tensor>(chunks, x);
  return split(x, (length - 1) / chunks + 1, dim);
}

std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes,
                                     std::int64_t dim) {
  const Array& array = array_of("split", x);
  if (array.rank() == 0) fail("split: a scalar has no dimension {}", dim);
  const std::size_t along = checked_dim("split", dim, array.shape);
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > array.shape[along] - start) {
      fail("split: a part of size {} from {} does not fit dimension {} of {}", size, start, dim,
           array.shape);
    }
    parts.push_back(wrap(array.sliced(along, start, size)));
    start += size;
  }
  if (start != array.shape[along]) {
    fail("split: the sizes add up to {}, short of dimension {} of {}", start, dim, array.shape);
  }
  const auto tangents = [&](std::span<const Tensor> t) {
    return split_with_sizes(t[0], sizes, dim);
  };
  record_many("split", {&x, 1}, parts, {},
              [sizes, along, dim](NodeContext& c) {
                const Edge& input = c.input(0);
                const std::optional<Array> whole = rejoined(c, along);
                std::vector<Tensor> cotangents;
                for (std::size_t i = 0; i < sizes.size(); ++i) {
                  Dims shape = input.shape;
                  shape[along] = sizes[i];
                  cotangents.push_back(
                      c.cotangent(i).defined()
                          ? c.cotangent(i)
                          : wrap(filled({}, 0, input.dtype, input.device).expanded(shape)));
                }
                c.give(0, whole ? record_joined(*whole, cotangents, along) : cat(cotangents, dim));
              },
              {Footprint::along(along, array.rank()).moving(), {}, tangents});
  return parts;
}

}  // namespace shardgrad
