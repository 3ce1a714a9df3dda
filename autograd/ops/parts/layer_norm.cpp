#include "shardgrad/autograd/ops/parts/layer_norm.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/tiling.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

using Tensors = std::vector<Tensor>;

Rows rows_of(const Dims& shape) { return {axis_of(shape, shape.size() - 1).outer, shape.back()}; }

/// The kernel's result and its statistics.
std::pair<Array, Array> fused(const RowNorm& norm, const Array& x, const Array& weight,
                              const Array& bias) {
  const Rows rows = rows_of(x.shape);
  Array y = Array::empty(norm.op, x.shape, x.dtype(), x.device());
  Array statistics = Array::empty(norm.op, {rows.count, 3}, widened(x.dtype()), x.device());
  if (y.size() == 0) {
    assign(statistics, Scalar(0));  // a checkpoint compares them
    return {y, statistics};
  }
  launch(norm.op, {reading(x), reading(weight), reading(bias), writing(statistics), writing(y)},
         [&](const Launch& call) {
           call.backend.layer_norm(
               call.stream, {rows, norm.eps, call[0], call[1], call[2], call[3], norm.centred},
               call[4]);
         });
  return {y, statistics};
}

/// The gradients of the inputs that are wanted, by the kernel.
std::array<Array, 3> fused_gradients(const RowNorm& norm, const Step& s,
                                     std::array<bool, 3> wanted) {
  const char* op = norm.op;
  const Tensor x = s.saved(0);
  const Tensor weight = wanted[0] ? s.saved(1) : Tensor();
  const Tensor statistics = s.saved(2);
  std::array<Array, 3> gradients;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i]) continue;
    gradients[i] =
        Array::empty(op, s.input(i).shape, i == 0 ? x.dtype() : statistics.dtype(), x.device());
    if (x.numel() == 0) assign(gradients[i], Scalar(0));
  }
  if (x.numel() == 0) return gradients;
  launch(op,
         {reading(array_of(op, x)), reading(optional_array_of(weight)),
          reading(array_of(op, statistics)), reading(array_of(op, s.cotangent())),
          writing(gradients[0]), writing(gradients[1]), writing(gradients[2])},
         [&](const Launch& call) {
           call.backend.layer_norm_backward(
               call.stream,
               {rows_of(x.shape()), norm.eps, call[0], call[1], {}, call[2], norm.centred}, call[3],
               call[4], call[5], call[6]);
         });
  return gradients;
}

/// The normalised rows of a matrix and their scales, in differentiable ops.
///
/// The kernel's statistics are constants, which would make the third derivative wrong. So its
/// result counts only as x in other units, where no square overflows, and is normalised again.
std::pair<Tensor, Tensor> by_formula(const RowNorm& norm, const Tensor& x) {
  const Tensor wide = to(x, widened(x.dtype()));
  auto [values, statistics] = fused(norm, array_of(norm.op, wide), {}, {});
  const Tensor unit = wrap(statistics.sliced(1, 2, 1));
  Tensor z = record(norm.op, std::move(values), {wide}, {unit},
                    [](Step& s) { s.give(0, s.cotangent() * s.saved(0)); });
  if (norm.centred) z = z - mean(z, -1, true);
  const Tensor scale = rsqrt(mean(square(z), -1, true) + square(unit * std::sqrt(norm.eps)));
  return {z * scale, unit * scale};
}

Tensor input_gradient(const RowNorm& norm, const Tensor& x, const Tensor& weight, const Tensor& g) {
  const auto [n, scale] = by_formula(norm, x);
  const Tensor h = weight.defined() ? to(g, n.dtype()) * weight : to(g, n.dtype());
  return scale * ((norm.centred ? h - mean(h, -1, true) : h) - n * mean(h * n, -1, true));
}

Tensor weight_gradient(const RowNorm& norm, const Tensor& x, const Tensor& /*weight*/,
                       const Tensor& g) {
  return sum(g * by_formula(norm, x).first, 0);
}

/// Records the kernel's `gradient` as one of those two functions. It goes by tiles of rows, so that
/// a graph keeps none of its intermediates.
Tensor recorded(const RowNorm& norm, const Array& gradient, decltype(&input_gradient) function,
                const Tensors& operands) {
  constexpr std::int64_t kRow = 0;
  const Tiling::Axes by_row{kRow, Tiling::kUncut};
  const Tiling::Axes whole{Tiling::kUncut};
  const auto cut = [rows = rows_of(operands[0].shape()), device = gradient.device()](
                       std::size_t /*order*/, FunctionRef<void(const Tiling::Tile&)> visit) {
    if (rows.count == 0 || rows.width == 0) return;
    Tiling::cut_evenly(rows.count, Tiling::suitable_elements(device) / rows.width, visit);
  };
  const Tiling tiling(norm.op, {by_row, whole, by_row}, gradient.rank() == 2 ? by_row : whole, cut,
                      [=](const Tiling::Tile& /*tile*/, const Tensors& windows) {
                        return function(norm, windows[0], windows[1], windows[2]);
                      });
  return tiling.record(operands, {gradient})[0];
}

void fused_backward(const RowNorm& norm, Step& s) {
  std::array gradients = fused_gradients(norm, s, {s.needs(0), s.needs(1), s.needs(2)});
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, wrap(std::move(gradients[i])));
}

void recorded_backward(const RowNorm& norm, Step& s) {
  const std::array gradients = fused_gradients(norm, s, {s.needs(0), s.needs(1), false});
  const Dims& shape = s.cotangent().shape();
  const Dims flat{rows_of(shape).count, shape.back()};
  const Tensor x = reshape(s.saved(0), flat);
  const Tensor g = reshape(s.cotangent(), flat);
  s.give(0, [&] {
    return reshape(recorded(norm, gradients[0].as(flat), input_gradient, {x, s.saved(1), g}),
                   shape);
  });
  s.give(1, [&] { return recorded(norm, gradients[1], weight_gradient, {x, {}, g}); });
  s.give(2, g);
}

}  // namespace

Tensor normalise_rows(const RowNorm& norm, const Tensor& x, const Tensor& weight,
                      const Tensor& bias) {
  auto [y, statistics] =
      fused(norm, array_of(norm.op, x), optional_array_of(weight), optional_array_of(bias));
  return record(norm.op, std::move(y), {x, weight, bias},
                {x, {weight, for_input(0)}, wrap(std::move(statistics))}, [norm](Step& s) {
                  Step::recording() ? recorded_backward(norm, s) : fused_backward(norm, s);
                });
}

}  // namespace shardgrad::detail
