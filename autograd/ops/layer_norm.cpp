#include "shardgrad/autograd/ops/layer_norm.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/record.h"
#include "shardgrad/kernels/launch.h"
#include "shardgrad/kernels/map.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOp = "layer_norm";

Rows rows_of(const Dims& shape) { return {axis_of(shape, shape.size() - 1).outer, shape.back()}; }

// The mean and the scale are functions of x, so they are computed again and not read from what
// the kernel saved: as constants they would make the third derivative wrong.
void composite_backward(Step& s, double eps) {
  const Tensor& g = s.cotangent();
  s.give(2, g);
  if (!s.needs(0) && !s.needs(1)) return;
  const Tensor x = s.saved(0);
  const Tensor centred = x - mean(x, -1, true);
  const Tensor scale = rsqrt(mean(square(centred), -1, true) + eps);
  const Tensor n = centred * scale;
  s.give(0, [&] {
    const Tensor weight = s.saved(1);
    const Tensor h = weight.defined() ? g * weight : g;
    return scale * (h - mean(h, -1, true) - n * mean(h * n, -1, true));
  });
  s.give(1, [&] { return g * n; });
}

void fused_backward(Step& s, double eps) {
  const Tensor x = s.saved(0);
  const Tensor weight = s.needs(0) ? s.saved(1) : Tensor();
  const Tensor statistics = s.saved(2);
  const Rows rows = rows_of(x.shape());
  std::array<Array, 3> gradients;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!s.needs(i)) continue;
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
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, wrap(std::move(gradients[i])));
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
  }
  return record(kOp, std::move(y), {x, weight, bias}, {x, {weight, for_input(0)}, statistics},
                [eps](Step& s) {
                  const bool fused = !Step::recording() && s.cotangent().numel() > 0;
                  fused ? fused_backward(s, eps) : composite_backward(s, eps);
                });
}

}  // namespace shardgrad::detail
