#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Elementwise arithmetic, with PyTorch's broadcasting and promotion.

namespace shardgrad {

/// a + b.
Tensor operator+(const Operand& a, const Operand& b);
/// a − b.
Tensor operator-(const Operand& a, const Operand& b);
/// a × b.
Tensor operator*(const Operand& a, const Operand& b);
/// a / b, which is floating even for integers.
Tensor operator/(const Operand& a, const Operand& b);
/// −x.
Tensor operator-(const Tensor& x);

/// xʸ. For a number y, derivatives are exact at x = 0.
Tensor pow(const Operand& x, const Operand& y);
/// x²; int64 for bools.
Tensor square(const Tensor& x);
/// √x.
Tensor sqrt(const Tensor& x);
/// 1 / √x.
Tensor rsqrt(const Tensor& x);
/// eˣ.
Tensor exp(const Tensor& x);
/// The natural logarithm.
Tensor log(const Tensor& x);
/// log(1 + x), accurate for small x.
Tensor log1p(const Tensor& x);
/// The sine.
Tensor sin(const Tensor& x);
/// The cosine.
Tensor cos(const Tensor& x);
/// The error function.
Tensor erf(const Tensor& x);
/// |x|, with slope 0 at 0.
Tensor abs(const Tensor& x);
/// −1, 0 or 1.
Tensor sign(const Tensor& x);

/// 1 / x.
Tensor reciprocal(const Tensor& x);
/// eˣ − 1, accurate for small x.
Tensor expm1(const Tensor& x);
/// The logarithm to base 2.
Tensor log2(const Tensor& x);
/// The logarithm to base 10.
Tensor log10(const Tensor& x);
/// log(eᵃ + eᵇ), which never overflows.
Tensor logaddexp(const Operand& a, const Operand& b);

/// start + weight (end − start), which is exact for a weight of 0 and of 1.
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight);

}  // namespace shardgrad
