// The op table's rows for ops that work on each element.

#include <cmath>

#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/rotate.h"
#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

void arithmetic(Table& table) {
  OP("x + y", two, x + y);
  OP("x - y", two, x - y);
  OP("x * y", two, x * y);
  OP("x * x", one, x * x);
  OP("x / positive(y)", two, x / positive(y));
  OP("(2 - x) * 3 / 4 + 1", one, (2 - x) * 3 / 4 + 1);
  OP("2 / positive(x)", one, 2 / positive(x));
  OP("-x", one, -x);
  OP("positive(x) ** y", two, pow(positive(x), y));
  OP("1.5 ** x", one, pow(1.5, x));
  OP("x ** 0", one, pow(x, 0));
  OP("x ** 2", one, pow(x, 2));
  OP("x ** 5", one, pow(x, 5));
  OP("positive(x) ** -1.5", one, pow(positive(x), -1.5));
  OP("x.square()", one, square(x));
  OP("positive(x).sqrt()", one, sqrt(positive(x)));
  OP("positive(x).rsqrt()", one, rsqrt(positive(x)));
  OP("x.exp()", one, exp(x));
  OP("positive(x).log()", one, log(positive(x)));
  OP("positive(x).log1p()", one, log1p(positive(x)));
  OP("x.sin()", one, sin(x));
  OP("x.cos()", one, cos(x));
  OP("x.erf()", one, erf(x));
  OP("x.abs()", one, abs(x));
  // Unlike `positive`, these let an operand of any scale reach the op.
  OP("y / x", alike[0], y / x);
  OP("x.abs() ** y", alike[0], pow(abs(x), y));
  OP("x.abs() ** 0.75", filled[0], pow(abs(x), 0.75));
  OP("x.abs().sqrt()", filled[0], sqrt(abs(x)));
  OP("x.abs().rsqrt()", filled[0], rsqrt(abs(x)));
  OP("x.abs().log()", filled[0], log(abs(x)));
  OP("x.abs().log1p()", filled[0], log1p(abs(x)));
  OP("x.sign()", one, sign(x));
  OP("x.reciprocal()", filled[0], reciprocal(x));
  OP("x.expm1()", one, expm1(x));
  OP("x.abs().log2()", filled, log2(abs(x)));
  OP("x.abs().log10()", filled, log10(abs(x)));
  OP("x.logaddexp(y)", two, logaddexp(x, y));
  OP("x.logaddexp(x)", filled[0], logaddexp(x, x));
  OP("x.lerp(y, z)", (Shapes{on(s(2, 1), s(3), s(2, 3)), on(s(), s(), s()), on(s(0), s(), s(1))}),
     lerp(x, y, z));
  OP("x.lerp(y, 0.75)", alike[0], lerp(x, y, 0.75));
  OP("(x > 0).square()", matrix[0], square(x > 0));
}

void trigonometry(Table& table) {
  OP("(x / 2).tan()", one, tan(x / 2));
  OP("(x / 4).asin()", one, asin(x / 4));
  OP("(x / 4).acos()", one, acos(x / 4));
  OP("x.atan()", one, atan(x));
  OP("x.atan2(y)", two, atan2(x, y));
  OP("x.sinh()", one, sinh(x));
  OP("x.cosh()", one, cosh(x));
  OP("(x / 4).atanh()", one, atanh(x / 4));
}

void rounding(Table& table) {
  OP("x.floor()", one, floor(x));
  OP("x.ceil()", one, ceil(x));
  OP("x.round()", one, round(x));
  OP("x.round(decimals=1)", filled, round(x, {.decimals = 1}));
  OP("(x * 16).round(decimals=-1)", filled[0], round(x * 16, {.decimals = -1}));
  OP("x.remainder(positive(y))", two, remainder(x, positive(y)));
  OP("x.remainder(y)", alike[0], remainder(x, y));
  OP("x.remainder(-0.75)", filled[0], remainder(x, -0.75));
  OP("(x * 8).long().remainder(-3)", filled[0], remainder(to(x * 8, DType::Int64), -3));
}

void choices(Table& table) {
  OP("x.clamp(-0.5, 0.75)", one, clamp(x, -0.5, 0.75));
  OP("x.clamp(max=0.25)", one, clamp(x, {}, 0.25));
  OP("x.maximum(y)", two, maximum(x, y));
  OP("x.minimum(y)", two, minimum(x, y));
  OP("x.clamp(min=0.25)", one, maximum(0.25, x));
  OP("torch.where(x > 0, x, y)", two, where(x > 0, x, y));
  OP("torch.where(y > 0, 2, x)", two, where(y > 0, 2, x));
  OP("x.masked_fill(y > 0, 2)", two, masked_fill(x, y > 0, 2));
  OP("x < y", two, x < y);
  OP("x >= y", two, x >= y);
  OP("x.sign() <= y.sign()", two, sign(x) <= sign(y));
  OP("x.sign() > y.sign()", two, sign(x) > sign(y));
  OP("x.sign() == y.sign()", two, sign(x) == sign(y));
  OP("x.sign() != y.sign()", two, sign(x) != sign(y));
  OP("x.relu().logical_and(y > 0)", two, logical_and(relu(x), y > 0));
  OP("x.relu().logical_or(y > 0)", two, logical_or(relu(x), y > 0));
  OP("x.relu().logical_xor(y > 0)", two, logical_xor(relu(x), y > 0));
  OP("x.relu().logical_not()", one, logical_not(relu(x)));
  OP("x.relu().log().isfinite()", one, isfinite(log(relu(x))));
  OP("x.log().isnan()", one, isnan(log(x)));
  OP("x.clamp(y, z)", (Shapes{on(s(2, 3), s(3), s(2, 1)), on(s(), s(), s()), on(s(0), s(), s(1))}),
     clamp(x, y, z));
  OP("x.clamp(max=y)", two, clamp(x, {}, y));
  OP("x.masked_fill(x > 0, y)", (Shapes{on(s(2, 3), s()), on(s(0), s())}),
     masked_fill(x, x > 0, y));
  OP("x.masked_fill(x > 0.5, torch.nan).masked_fill(x < -1, -torch.inf).nan_to_num(1, 2, 3)", one,
     nan_to_num(x.masked_fill(x > 0.5, NAN).masked_fill(x < -1, -INFINITY), {1, 2, 3}));
}

void activations(Table& table) {
  OP("x.relu()", one, relu(x));
  OP("F.leaky_relu(x, 0.2)", one, leaky_relu(x, 0.2));
  OP("x.tanh()", one, tanh(x));
  OP("x.sigmoid()", one, sigmoid(x));
  OP("F.softplus(x)", one, softplus(x));
  OP("F.softplus(x, 2.5)", one, softplus(x, 2.5));
  OP("F.silu(x)", one, silu(x));
  OP("F.silu(x) * y", alike, detail::silu_gate(x, y));
  OP("x * math.cos(1) + torch.cat([-x[..., 2:], x[..., :2]], -1) * math.sin(1)", on(s(2, 4)),
     detail::rotate(x, full_like(x[0].slice(0, 2), std::cos(1.0)),
                    full_like(x[0].slice(0, 2), std::sin(1.0))));
  OP("F.gelu(x)", one, gelu(x));
  OP("F.gelu(x, approximate='tanh')", one, gelu(x, {.approximate = true}));
  OP("F.elu(x, 1.5)", one, elu(x, {.alpha = 1.5}));
  OP("F.logsigmoid(x)", one, logsigmoid(x));
  OP("F.mish(x)", one, mish(x));
  OP("F.selu(x)", one, selu(x));
  OP("F.hardswish(4 * x)", one, hardswish(4 * x));
  OP("F.prelu(x, y)",
     (Shapes{on(s(2, 3, 2), s(3)), on(s(3), s(1)), on(s(), s()), on(s(0, 2), s(2))}), prelu(x, y));
  OP("F.glu(x, 0)", (Shapes{on(s(4, 2)), on(s(2, 0))}), glu(x, 0));
}

}  // namespace

void add_elementwise_rows(Table& table) {
  arithmetic(table);
  trigonometry(table);
  rounding(table);
  choices(table);
  activations(table);
}

}  // namespace testing::rows
