#include "shardgrad/autograd/ops/parts/layer_norm.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/tiling.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOp = "layer_norm";

Rows rows_of(const Dims& shape) { return {axis_of(shape, shape.size() - 1).outer, shape.back()}; }

// The mean and the scale are functions of x, so they are computed again and not read from what
// the kernel saved: as constants they would make the third derivative wrong.
Tensor input_gradient(const Tensor& x, const Tensor& weight, const Tensor& g, double eps) {
  const DType dtype = widened(x.dtype());
  const Tensor wide = to(x, dtype);
  const Tensor centred = wide - mean(wide, -1, true);
  const Tensor scale = rsqrt(mean(square(centred), -1, true) + eps);
  const Tensor n = centred * scale;
  const Tensor h = weight.defined() ? to(g, dtype) * weight : to(g, dtype);
  return scale * (h - mean(h, -1, true) - n * mean(h * n, -1, true));
}

/// That function of [rows, width] by tiles, so that a graph keeps none of its four intermediates.
Tiling input_gradient_tiling(Rows rows, double eps, Device device) {
  constexpr std::int64_t kRow = 0;
  const Tiling::Axes by_row{kRow, Tiling::kUncut};
  const auto cut = [=](std::size_t /*order*/, FunctionRef<void(const Tiling::Tile&)> visit) {
    Tiling::cut_evenly(rows.count, Tiling::suitable_elements(device) / rows.width, visit);
  };
  return {kOp,
          {by_row, {Tiling::kUncut}, by_row},
          by_row,
          cut,
          [eps](const Tiling::Tile& /*tile*/, const std::vector<Tensor>& windows) {
            return input_gradient(windows[0], windows[1], windows[2], eps);
          }};
}

/// The gradients of the inputs that are wanted, by the kernel.
std::array<Array, 3> fused_gradients(const Step& s, std::array<bool, 3> wanted, double eps) {
  const Tensor x = s.saved(0);
  const Tensor weight = wanted[0] ? s.saved(1) : Tensor();
  const Tensor statistics = s.saved(2);
  const Rows rows = rows_of(x.shape());
  std::array<Array, 3> gradients;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i]) continue;
    gradients[i] =
        Array::empty(kOp, s.input(i).shape, i == 0 ? x.dtype() : statistics.dtype(), x.device());
  }
  launch(kOp,
         {reading(array_of(kOp, x)), reading(optional_array_of(weight)),
          reading(array_of(kOp, statistics)), reading(array_of(kOp, s.cotangent())),
          writing(gradients[0]), writing(gradients[1]), writing(gradients[2])},
         [&](const Launch& call) {
           call.backend.layer_norm_backward(call.stream, {rows, eps, call[0], call[1], {}, call[2]},
                                            call[3], call[4], call[5], call[6]);
         });
  return gradients;
}

void fused_backward(Step& s, double eps) {
  std::array gradients = fused_gradients(s, {s.needs(0), s.needs(1), s.needs(2)}, eps);
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, wrap(std::move(gradients[i])));
}

void differentiable_backward(Step& s, double eps) {
  const Tensor& g = s.cotangent();
  s.give(0, [&] {
    const Tensor x = s.saved(0);
    if (x.numel() == 0) return input_gradient(x, s.saved(1), g, eps);
    const Rows rows = rows_of(x.shape());
    const Dims flat{rows.count, rows.width};
    const Array dx = fused_gradients(s, {true, false, false}, eps)[0].as(flat);
    return reshape(input_gradient_tiling(rows, eps, x.device())
                       .record({reshape(x, flat), s.saved(1), reshape(g, flat)}, {dx})[0],
                   x.shape());
  });
  s.give(1, [&] { return g * normalise_rows(s.saved(0), {}, {}, eps); });
  s.give(2, g);
}

}  // namespace

Tensor normalise_rows(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  const Array& array = array_of(kOp, x);
  const Rows rows = rows_of(array.shape);
  Array y = Array::empty(kOp, array.shape, array.dtype(), array.device());
  const Tensor statistics =
      wrap(Array::empty(kOp, {rows.count, 2}, widened(y.dtype()), y.device()));
  if (y.size() > 0) {
    launch(kOp,
           {reading(array), reading(optional_array_of(weight)), reading(optional_array_of(bias)),
            writing(array_of(kOp, statistics)), writing(y)},
           [&](const Launch& call) {
             call.backend.layer_norm(call.stream, {rows, eps, call[0], call[1], call[2], call[3]},
                                     call[4]);
           });
  } else {
    assign(array_of(kOp, statistics), Scalar(0));  // a checkpoint compares them
  }
  return record(kOp, std::move(y), {x, weight, bias}, {x, {weight, for_input(0)}, statistics},
                [eps](Step& s) {
                  const bool fused = !Step::recording() && s.cotangent().numel() > 0;
                  fused ? fused_backward(s, eps) : differentiable_backward(s, eps);
                });
}

}  // namespace shardgrad::detail
