#pragma once

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/elementwise.h"

/// What elementwise ops have in common: broadcasting, promotion, and a few derivatives.
namespace shardgrad::detail {

enum class Yields : std::uint8_t {
  Promoted,  ///< The operands' common type.
  Floating,  ///< That, or the default type for integers.
  Truth,     ///< A bool, from a comparison in the common type.
};

/// A functor's result. The first `untyped` operands take no part in promotion.
Array pointwise(const char* op, int functor, std::initializer_list<Argument> operands,
                Yields yields, std::size_t untyped);

template <class F>
Array pointwise(const char* op, std::initializer_list<Argument> operands,
                Yields yields = F::kIntegers ? Yields::Promoted : Yields::Floating,
                std::size_t untyped = 0) {
  return pointwise(op, functors::All::index_of<F>(), operands, yields, untyped);
}

/// Records `F(x)`, whose derivative is `slope(cotangent, x)`.
template <class F, class Slope>
Tensor from_input(const char* op, const Tensor& x, Slope slope) {
  return record(
      op, pointwise<F>(op, {x}), {x}, {x},
      [slope](NodeContext& c) { c.give(0, slope(c.cotangent(), c.saved(0))); }, kElementwise);
}

/// Records `y = F(x)`, whose derivative is `slope(cotangent, y)`.
template <class F, class Slope>
Tensor from_result(const char* op, const Tensor& x, Slope slope) {
  return record(
      op, pointwise<F>(op, {x}), {x}, {kResult},
      [slope](NodeContext& c) { c.give(0, slope(c.cotangent(), c.saved(0))); }, kElementwise);
}

/// x, or a float32 copy if it is bfloat16. Throws, naming `op`, for an undefined tensor.
Tensor widened(const char* op, const Tensor& x);

/// `f(x)`, for a function of several ops. For bfloat16, only its result and its gradient round.
template <class F>
Tensor in_float32(const char* op, const Tensor& x, F f) {
  const Tensor y = f(widened(op, x));
  return x.dtype() == DType::BFloat16 ? y.to(x.dtype()) : y;
}

/// Zeros that count as a function of `x`, so that a flat function has derivatives of every order.
Tensor flat_slope(const Tensor& x);

/// xᵖ, but 0 at 0 with every derivative 0 there. Norms are made of it.
Tensor power_or_zero(const Tensor& x, double p);

}  // namespace shardgrad::detail
