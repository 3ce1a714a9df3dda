#include "shardgrad/autograd/ops/parts/layer_norm.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/rows.h"

namespace shardgrad::detail {
namespace {

using Tensors = std::vector<Tensor>;

/// The places of the derivatives' operands. G is the result's cotangent, and A and B are those of
/// the gradients of x and of the weight.
enum NormOperand : std::uint8_t { NormX, NormWeight, NormG, NormA, NormB };

/// A new wide array with some numbers for each of x's rows.
Array per_row(const char* op, const Array& x, std::int64_t numbers) {
  Dims shape = x.shape;
  shape.back() = numbers;
  return Array::empty(op, shape, widened(x.dtype()), x.device());
}

/// The kernel's result and its statistics.
std::pair<Array, Array> normalised(const RowNorm& norm, const Array& x, const Array& weight,
                                   const Array& bias) {
  Array y = Array::empty(norm.op, x.shape, x.dtype(), x.device());
  Array statistics = per_row(norm.op, x, 3);
  if (y.size() == 0) {
    assign(statistics, Scalar(0));  // a checkpoint compares them
    return {y, statistics};
  }
  run_rows(norm.op, rows_in(x.shape),
           {reading(x), reading(weight), writing(statistics), reading(bias), writing(y)},
           [&](const Launch& k) {
             return LayerNorm{{norm.centred, k[0], k[1], k[2]}, norm.eps, k[3], k[4]};
           });
  return {y, statistics};
}

/// The norm without its bias, in differentiable ops.
///
/// The kernel's statistics are constants, which would make the higher derivatives wrong. So its
/// result counts only as x in other units, where no square overflows, and is normalised again.
Tensor norm_by_formula(const RowNorm& norm, const Tensor& x, const Tensor& weight) {
  auto [values, statistics] = normalised(norm, array_of(norm.op, x), {}, {});
  const Tensor unit = wrap(statistics.sliced(statistics.rank() - 1, 2, 1));
  Tensor z = record(norm.op, std::move(values), {x}, {unit},
                    [](NodeContext& c) { c.give(0, c.cotangent() * c.saved(0)); });
  if (norm.centred) z = z - mean(z, -1, true);
  z = z * rsqrt(mean(square(z), -1, true) + square(unit * std::sqrt(norm.eps)));
  return weight.defined() ? z * weight : z;
}

/// What `NormColumns` reads.
struct Columns {
  const RowNorm& norm;
  Array x, statistics, g, a{}, overlaps{};

  Array empty_sum() const {
    return Array::empty(norm.op, x.shape.back(), statistics.dtype(), x.device());
  }

  /// Writes wide gradients, or adds to the weight's unless it is fresh. Either may be undefined.
  void sum(const Array& dweight, bool fresh, const Array& dbias) const {
    if (x.size() == 0) {
      if (dweight.defined() && fresh) assign(dweight, Scalar(0));
      if (dbias.defined()) assign(dbias, Scalar(0));
      return;
    }
    const auto kernel = [&](const Launch& k) {
      const Total weights{fresh ? Span{} : k[5], k[5]};
      k.backend.norm_columns(
          k.stream, rows_in(x.shape),
          {{norm.centred, k[0], {}, k[1]}, k[2], k[3], k[4], weights, {{}, k[6]}});
    };
    launch(norm.op,
           {reading(x), reading(statistics), reading(g), reading(a), reading(overlaps),
            writing(dweight), writing(dbias)},
           kernel, Takes::AnyDType);
  }

  /// Sums the weight's gradient, which is input 1's, and with it `dbias`. A recorded pass gets the
  /// weight's back, to record and give. In any other it is added where it belongs.
  Array sum_for(NodeContext& c, const Array& dbias) const {
    if (NodeContext::recording() || !c.needs(NormWeight)) {
      Array dweight = c.needs(NormWeight) ? empty_sum() : Array();
      sum(dweight, true, dbias);
      return dweight;
    }
    c.write(NormWeight, [&](const Array& total, bool fresh) {
      if (total.dtype() == statistics.dtype()) return sum(total, fresh, dbias);
      const Array wide = empty_sum();
      sum(wide, true, dbias);
      accumulate(total, wide, fresh);
    });
    return {};
  }
};

void norm_beyond(const RowNorm& norm, NodeContext& c) {
  const auto formula = [norm](const Tensors& in) { return norm_by_formula(norm, in[0], in[1]); };
  formula_tiling(norm.op, c.saved(NormX), 1, {{}, Tiling::Axes{Tiling::kUncut}}, formula)
      .differentiate_beyond(c);
}

void norm_double_backward(const RowNorm& norm, NodeContext& c) {
  const Tensors in = operands_and_cotangents(c);
  const auto array = [&](NormOperand i) -> const Array& { return optional_array_of(in[i]); };
  Columns columns{norm, array(NormX), array_of(norm.op, c.saved(NormG + 1)), array(NormG),
                  array(NormA)};
  const bool reaches_weight = c.needs(NormWeight) && in[NormA].defined();
  if (reaches_weight) columns.overlaps = per_row(norm.op, columns.x, 2);
  GradientSum dx = c.open_sum(NormX);
  GradientSum dg = c.open_sum(NormG);
  if (columns.x.size() > 0) {
    run_rows(
        norm.op, rows_in(columns.x.shape),
        {reading(columns.x), reading(array(NormWeight)), reading(columns.statistics),
         reading(columns.g), reading(columns.a), reading(array(NormB)),
         reading(optional_array_of(dx.before)), writing(dx.after),
         reading(optional_array_of(dg.before)), writing(dg.after), writing(columns.overlaps)},
        [&](const Launch& k) {
          return LayerNormDoubleBackward{
              {norm.centred, k[0], k[1], k[2]}, k[3], k[4], k[5], k.total(6), k.total(8), k[10]};
        });
  }
  const Array dweight = reaches_weight ? columns.sum_for(c, {}) : Array();
  const Tensors terms = record_all(norm.op, in, {dx.after, dweight, dg.after},
                                   [norm](NodeContext& next) { norm_beyond(norm, next); });
  c.close_sum(NormX, std::move(dx), terms[NormX]);
  c.give(NormWeight, terms[NormWeight]);
  c.close_sum(NormG, std::move(dg), terms[NormG]);
}

void norm_backward(const RowNorm& norm, NodeContext& c) {
  constexpr std::size_t kBias = 2;
  const Tensor x = c.saved(0);
  const Tensor& g = c.cotangent();
  const Columns columns{norm, array_of(norm.op, x), array_of(norm.op, c.saved(2)),
                        densified(array_of(norm.op, g))};
  Tensor weight = c.needs(NormX) ? c.saved(1) : Tensor();
  GradientSum dx = c.open_sum(NormX);
  run_rows(norm.op, rows_in(x.shape()),
           {reading(columns.x), reading(optional_array_of(weight)), reading(columns.statistics),
            reading(columns.g), reading(optional_array_of(dx.before)), writing(dx.after)},
           [&](const Launch& k) {
             return LayerNormBackward{{norm.centred, k[0], k[1], k[2]}, k[3], k.total(4)};
           });
  if (!NodeContext::recording()) {
    c.close_sum(NormX, std::move(dx));
    Array dbias = c.needs(kBias) ? columns.empty_sum() : Array();
    columns.sum_for(c, dbias);
    return c.give(kBias, wrap(std::move(dbias)));
  }

  // The weight's own gradient does not depend on its values, so they have not been gathered.
  if (!c.needs(NormX) && c.needs(NormWeight)) {
    weight = wrap(filled(x.shape().back(), 1, x.dtype(), x.device()));
  }
  if (c.needs(NormX) || c.needs(NormWeight)) {
    // The weight's gradient is a sum over all rows.
    const Footprint footprint =
        c.needs(NormWeight) ? Footprint() : Footprint::leading(x.dim() - 1).with_weights({1}, {1});
    const Tensors terms =
        record_all(norm.op, {x, weight, g}, {dx.after, columns.sum_for(c, {})},
                   [norm](NodeContext& next) { norm_double_backward(norm, next); },
                   {columns.statistics}, {footprint});
    c.close_sum(NormX, std::move(dx), terms[NormX]);
    c.give(NormWeight, terms[NormWeight]);
  }
  c.give(kBias, g);
}

}  // namespace

Tensor normalise_rows(const RowNorm& norm, const Tensor& x, const Tensor& weight,
                      const Tensor& bias) {
  auto [y, statistics] =
      normalised(norm, array_of(norm.op, x), optional_array_of(weight), optional_array_of(bias));
  return record(norm.op, std::move(y), {x, weight, bias},
                {x, {weight, for_input(0)}, wrap(std::move(statistics))},
                [norm](NodeContext& c) { norm_backward(norm, c); },
                {Footprint::leading(x.dim() - 1).with_weights({1, 2}, {1})});
}

}  // namespace shardgrad::detail
