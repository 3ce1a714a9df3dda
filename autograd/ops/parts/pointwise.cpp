#include "shardgrad/autograd/ops/parts/pointwise.h"

#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/ops/arithmetic.h"

namespace shardgrad::detail {
namespace {

/// PyTorch's rule: tensors with dimensions decide, unless a scalar tensor, or else a number, is of
/// a higher kind (bool, integer, floating).
DType promoted(const char* op, std::span<const Argument> operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Argument& operand : operands) {
    const bool number = operand.is_number();
    DType dtype = number ? (*operand.number)->dtype() : array_of(op, *operand.tensor).dtype();
    if (number && is_floating(dtype)) dtype = default_dtype();
    auto& best = by_priority[number ? 2 : array_of(op, *operand.tensor).rank() == 0 ? 1 : 0];
    best = promote(best.value_or(dtype), dtype);
  }
  DType result = DType::Bool;
  for (const std::optional<DType>& dtype : by_priority) {
    if (dtype && !is_floating(result)) result = promote(result, *dtype);
  }
  return result;
}

}  // namespace

Array pointwise(const char* op, int functor, std::initializer_list<Argument> operands,
                Yields yields, std::size_t untyped) {
  std::array<const Array*, 3> arrays{};
  std::size_t array_count = 0;
  bool has_origin = false;
  Dims shape;
  std::array<Input, 3> inputs{Scalar(), Scalar(), Scalar()};
  std::size_t count = 0;
  for (const Argument& operand : operands) {
    if (operand.is_number()) {
      inputs[count++] = **operand.number;
      continue;
    }
    const Array& array = array_of(op, *operand.tensor);
    has_origin = has_origin || may_have_origin(array);
    arrays[array_count++] = &array;
    if (array_count == 1) {
      shape = array.shape;
    } else if (shape != array.shape) {
      shape = broadcast_shapes(op, shape, array.shape);
    }
    inputs[count++] = array;
  }
  DType dtype = promoted(op, std::span(operands.begin(), count).subspan(untyped));
  if (yields == Yields::Floating && !is_floating(dtype)) dtype = default_dtype();
  Array out = Array::empty(op, shape, yields == Yields::Truth ? DType::Bool : dtype,
                           array_count > 0 ? arrays[0]->device() : default_device());
  map(op, functor, compute_dtype(dtype), out, std::span(inputs.data(), count));
  if (has_origin) out.storage->set_origin(elementwise_origin(shape, {arrays.data(), array_count}));
  return out;
}

Tensor widened(const char* op, const Tensor& x) { return x.to(widened(array_of(op, x).dtype())); }

Tensor flat_slope(const Tensor& x) {
  const Array& array = array_of("zeros", x);
  return record(
      "zeros", filled(array.shape, 0, array.dtype(), array.device()), {x}, {kResult},
      [](NodeContext& c) { c.give(0, flat_slope(c.saved(0))); }, kElementwise);
}

Tensor power_or_zero(const Tensor& x, double p) {
  Array y = pointwise<functors::Pow>("norm", {x, Operand(p)});
  map<functors::Where>("norm", y, {array_of("norm", x), y, Scalar(0)});
  return record(
      "norm", std::move(y), {x}, {x},
      [p](NodeContext& c) { c.give(0, c.cotangent() * p * power_or_zero(c.saved(0), p - 1)); },
      kElementwise);
}

}  // namespace shardgrad::detail
