#include "shardgrad/autograd/ops/reduce.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/parts/mixing.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/reduce.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// A reduced tensor, with its dimensions of size 1 back in place.
Tensor realigned(const Tensor& y, const Dims& shape, DimSet dims) {
  return reshape(y, reduced_shape(shape, dims, true));
}

std::int64_t reduced_count(const Dims& shape, DimSet dims) {
  std::int64_t count = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) count *= dims.has(i) ? shape[i] : 1;
  return count;
}

void check_has_elements(const char* op, const Dims& shape, DimSet dims) {
  if (reduced_count(shape, dims) == 0) fail("{}: {} has no elements to choose from", op, shape);
}

/// The sum over `dims`, or their mean.
Tensor total(const char* op, const Tensor& x, DimSet dims, bool keepdim,
             Reducer kind = Reducer::Sum) {
  const Array& array = array_of(op, x);
  const Array out = densified(reduced(op, kind, array, dims), promote(array.dtype(), DType::Int64));
  const std::int64_t divisor = kind == Reducer::Mean ? reduced_count(array.shape, dims) : 1;
  return record(op, out.as(reduced_shape(array.shape, dims, keepdim)), {x}, {},
                [=](NodeContext& c) {
                  const Tensor g = divisor == 1 ? c.cotangent() : c.cotangent() / divisor;
                  c.give(0, expand(realigned(g, c.input(0).shape, dims), c.input(0).shape));
                },
                {Footprint::along(dims, array.rank(), keepdim),
                 [&](const Tensor& t) { return total(op, t, dims, keepdim, kind); }});
}

Tensor extreme(const char* op, Reducer kind, const Tensor& x, const Dims& dims, bool keepdim) {
  const Array& array = array_of(op, x);
  const DimSet set = checked_dims(op, dims, array.shape);
  check_has_elements(op, array.shape, set);
  const Array out = densified(reduced(op, kind, array, set), array.dtype());
  return record(op, out.as(reduced_shape(array.shape, set, keepdim)), {x}, {x, kResult},
                [op, set](NodeContext& c) {
                  const Dims& shape = c.input(0).shape;
                  const Tensor winners = c.saved(0) == realigned(c.saved(1), shape, set);
                  const Tensor ties = total(op, winners, set, true);
                  c.give(0, realigned(c.cotangent(), shape, set) / ties * winners);
                },
                {Footprint::along(set, array.rank(), keepdim)});
}

Tensor first_largest(const char* op, const Array& array, std::optional<std::int64_t> dim,
                     bool keepdim) {
  const DimSet set = checked_dims(op, dim ? Dims(*dim) : Dims(), array.shape);
  check_has_elements(op, array.shape, set);
  return wrap(
      reduced(op, Reducer::ArgMax, array, set).as(reduced_shape(array.shape, set, keepdim)));
}

/// How many elements of a bool tensor are true.
Tensor tally(const char* op, const Tensor& truths, const Dims& dims, bool keepdim) {
  return total(op, truths, checked_dims(op, dims, truths.shape()), keepdim);
}

/// The sums from the start and from the end are each other's derivative.
Tensor running_sum(const Tensor& x, std::size_t dim, bool reversed) {
  const Array in = densified(array_of("cumsum", x), compute_dtype(x.dtype()));
  const Array out = Array::empty("cumsum", in.shape, in.dtype(), in.device());
  launch("cumsum", {reading(in), writing(out)}, [&](const Launch& call) {
    call.backend.cumsum(call.stream, axis_of(in.shape, dim), reversed, call[0], call[1]);
  });
  return record("cumsum", densified(out, promote(x.dtype(), DType::Int64)), {x}, {},
                [=](NodeContext& c) { c.give(0, running_sum(c.cotangent(), dim, !reversed)); },
                {Footprint::along(dim, in.rank()),
                 [&](const Tensor& t) { return running_sum(t, dim, reversed); }});
}

/// Along the second of three dimensions. The totals of pairs give the rest, so its time is linear.
Tensor running_logsumexp(const Tensor& x) {
  const std::int64_t dim = 1;
  const std::int64_t length = x.size(dim), pairs = length / 2;
  if (length < 2) return clone(x);
  const Tensor evens = slice(x, dim, 0, length, 2);
  const Tensor at_odds =
      running_logsumexp(logaddexp(slice(evens, dim, 0, pairs), slice(x, dim, 1, length, 2)));
  const Tensor at_evens =
      length == 2
          ? evens
          : cat({slice(evens, dim, 0, 1),
                 logaddexp(slice(at_odds, dim, 0, evens.size(dim) - 1), slice(evens, dim, 1))},
                dim);
  const Tensor woven =
      flatten(stack({slice(at_evens, dim, 0, pairs), at_odds}, dim + 1), dim, dim + 1);
  return length % 2 == 0 ? woven : cat({woven, slice(at_evens, dim, pairs)}, dim);
}

/// The p-norm's value, in float32 for bfloat16. Powers above 1 are taken of shares of the largest
/// element, so that they neither overflow nor all vanish.
Array norm_values(const Tensor& x, double p, DimSet dims) {
  if (p == 2) return reduced("norm", Reducer::Norm, array_of("norm", x), dims);
  const Tensor sizes = abs(to(x.detach(), widened(x.dtype())));
  const Tensor top = wrap(reduced("norm", Reducer::Max, array_of("norm", sizes), dims));
  const Operand unit = p > 1 ? where(logical_and(top, isfinite(top)), top, 1) : Operand(1);
  return array_of("norm", pow(total("norm", pow(sizes / unit, p), dims, true), 1 / p) * unit);
}

/// g sign(x) |x / y|ᵖ⁻¹ for the norm y. Dividing by infinity makes every order 0 where y is.
Tensor norm_slopes(double p, const Tensor& g, const Tensor& x, const Tensor& y) {
  // Below 2, a share that is too small for float32 still has a slope that is not.
  const Tensor share = (p < 2 ? to(x, DType::Float64) : x) / where(y == 0, INFINITY, y);
  if (p == 2) return g * share;
  // An odd power is smooth at 0, and must keep its derivatives there.
  if (std::fmod(p - 1, 2) == 1) return g * pow(share, p - 1);
  return g * to(sign(share) * power_or_zero(abs(share), p - 1), y.dtype());
}

/// The p-norm for a finite p, with its dimensions kept.
Tensor finite_norm(const Tensor& x, double p, DimSet dims) {
  return record(
      "norm", norm_values(x, p, dims), {x}, {x, kResult},
      [p](NodeContext& c) {
        const std::vector in{c.cotangent(), c.saved(0), c.saved(1)};
        const Tensor slopes = norm_slopes(p, in[0].detach(), in[1].detach(), in[2].detach());
        // As a tiling, so that a graph keeps only the operands, and bfloat16 is rounded once.
        const Tiling tiling = formula_tiling("norm", in[1], 0, {{}, {}, {}}, [p](const auto& wide) {
          return norm_slopes(p, wide[0], wide[1], wide[2]);
        });
        c.give(0, tiling.record(in, {densified(array_of("norm", slopes), in[1].dtype())},
                                Footprint::along(DimSet{}, in[1].dim()))[0]);
      },
      {Footprint::along(dims, x.dim())});
}

/// Σ x² / divisor, with its dimensions kept. Where the sum overflows, the norm stands in for it.
Tensor squares_over(const Tensor& x, double divisor, DimSet dims) {
  const Tensor plain = total("var", square(x.detach()), dims, true) / divisor;
  const Tensor by_norm = square(wrap(norm_values(x, 2, dims)) / std::sqrt(divisor));
  return record(
      "var", array_of("var", where(isfinite(plain), plain, by_norm)), {x}, {x},
      [divisor](NodeContext& c) { c.give(0, c.cotangent() * (2 / divisor) * c.saved(0)); },
      {Footprint::along(dims, x.dim())});
}

/// `measure` of the distances to the mean, and of the corrected count.
Tensor spread(const char* op, const Tensor& x, const Dims& dims, VarOptions options,
              Tensor (*measure)(const Tensor&, double, DimSet)) {
  const DimSet set = checked_dims(op, dims, floating_array_of(op, x).shape);
  const auto count = static_cast<double>(reduced_count(x.shape(), set));
  const Tensor wide = widened(op, x);
  // The mean rounds by much of the spread if it is far from 0, so what is left is centred again.
  const Tensor near = wide - mean(wide.detach(), dims, true);
  const Tensor y =
      measure(near - mean(near, dims, true), std::max(count - options.correction, 0.0), set);
  return to(reshape(y, reduced_shape(x.shape(), set, options.keepdim)), x.dtype());
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim) {
  return total("sum", x, checked_dims("sum", dims, array_of("sum", x).shape), keepdim);
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  const DimSet set = checked_dims("mean", dims, floating_array_of("mean", x).shape);
  return total("mean", x, set, keepdim, Reducer::Mean);
}

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme("amax", Reducer::Max, x, dims, keepdim);
}

Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme("amin", Reducer::Min, x, dims, keepdim);
}

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  return first_largest("argmax", array_of("argmax", x), dim, keepdim);
}

Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  // The lowest integer has no negative.
  const Operand top = is_floating(array_of("argmin", x).dtype()) ? 0 : -1;
  return first_largest("argmin", pointwise<functors::Sub>("argmin", {top, x}), dim, keepdim);
}

Tensor norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  const DimSet set = checked_dims("norm", dims, floating_array_of("norm", x).shape);
  if (!(p >= 0)) fail("norm: p is {}, and must be from 0 to infinity", p);
  const auto add_up = [&](const Tensor& terms) { return total("norm", terms, set, keepdim); };
  if (p == 0) return add_up(abs(sign(x)));
  if (p == 1 || reduced_count(x.shape(), set) == 0) return add_up(abs(x));
  if (is_infinite(p)) return amax(abs(x), dims, keepdim);
  return to(reshape(finite_norm(x, p, set), reduced_shape(x.shape(), set, keepdim)), x.dtype());
}

// The result is the same for any shift, so at every order the shift may count as a constant.
Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  const DimSet set = checked_dims("logsumexp", dims, floating_array_of("logsumexp", x).shape);
  const Tensor wide = to(x, widened(x.dtype()));
  const Tensor top =
      x.numel() > 0 ? amax(wide.detach(), dims, true) : sum(wide.detach(), dims, true);
  const Tensor shift = where(isfinite(top), top, 0);
  const Tensor sums = sum(exp(wide - shift), dims, true);
  const Tensor nothing = sums == 0;
  const Tensor y = where(nothing, -INFINITY, log(where(nothing, 1, sums)) + shift);
  return to(reshape(y, reduced_shape(x.shape(), set, keepdim)), x.dtype());
}

Tensor any(const Tensor& x, const Dims& dims, bool keepdim) {
  array_of("any", x);
  return tally("any", x != 0, dims, keepdim) != 0;
}

Tensor all(const Tensor& x, const Dims& dims, bool keepdim) {
  array_of("all", x);
  return tally("all", x == 0, dims, keepdim) == 0;
}

Tensor var(const Tensor& x, const Dims& dims, VarOptions options) {
  return spread("var", x, dims, options, squares_over);
}

Tensor std(const Tensor& x, const Dims& dims, VarOptions options) {
  return spread("std", x, dims, options, [](const Tensor& centred, double divisor, DimSet set) {
    return finite_norm(centred, 2, set) / std::sqrt(divisor);
  });
}

Tensor cumsum(const Tensor& x, std::int64_t dim) {
  return running_sum(x, checked_dim("cumsum", dim, array_of("cumsum", x).shape), false);
}

Tensor logcumsumexp(const Tensor& x, std::int64_t dim) {
  constexpr const char* op = "logcumsumexp";
  const Dims& shape = floating_array_of(op, x).shape;
  const std::size_t along = checked_dim(op, dim, shape);
  const Axis axis = axis_of(shape, along);
  // In float32, a large total would round away what small terms add, and blur the slopes.
  const Tensor rows =
      reshape(to(to_be_mixed(op, x, along), DType::Float64), {axis.outer, axis.length, axis.inner});
  return to(reshape(running_logsumexp(rows), shape), x.dtype());
}

}  // namespace shardgrad
