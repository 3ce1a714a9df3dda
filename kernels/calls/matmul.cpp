#include "shardgrad/kernels/calls/matmul.h"

#include <algorithm>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

/// How BLAS can walk the array, if it can. A side of size 1 has no stride to speak of.
std::optional<Matrices> layout_of(const Array& x) {
  const std::size_t last = x.rank() - 1;
  const std::int64_t batch_stride = x.rank() == 3 ? x.strides[0] : 0;
  for (const bool transposed : {false, true}) {
    const std::size_t along = transposed ? last - 1 : last;
    const std::size_t across = transposed ? last : last - 1;
    const std::int64_t leading = x.shape[across] == 1 ? x.shape[along] : x.strides[across];
    if ((x.shape[along] == 1 || x.strides[along] == 1) && leading >= x.shape[along]) {
      return Matrices{{}, leading, batch_stride, transposed};
    }
  }
  return std::nullopt;
}

}  // namespace

void multiply(const char* op, const Array& a, const Array& b, const Array& c, bool accumulate) {
  if (c.size() == 0) return;
  if (a.shape.back() == 0) {
    if (!accumulate) assign(c, Scalar(0));
    return;
  }
  if (kernel_dtype(c) != c.dtype()) {
    const Array wide = accumulate ? copied(c, kernel_dtype(c))
                                  : Array::empty(op, c.shape, kernel_dtype(c), c.device());
    multiply(op, a, b, wide, accumulate);
    return assign(c, wide);
  }
  const auto left = layout_of(a);
  const auto right = layout_of(b);
  const bool narrow = a.dtype() == b.dtype() && backend(c.device()).multiplies_bfloat16();
  const auto dtype_for = [narrow](const Array& x) { return narrow ? x.dtype() : kernel_dtype(x); };
  if (!left || dtype_for(a) != a.dtype()) {
    return multiply(op, copied(a, dtype_for(a)), b, c, accumulate);
  }
  if (!right || dtype_for(b) != b.dtype()) {
    return multiply(op, a, copied(b, dtype_for(b)), c, accumulate);
  }

  const Pins pins(op, {reading(a), reading(b), writing(c)});
  const Computing computing("matmul", op);
  MatmulCall call{.batch = c.rank() == 3 ? c.shape[0] : 1,
                  .m = c.shape[c.rank() - 2],
                  .n = c.shape.back(),
                  .k = a.shape.back(),
                  .a = *left,
                  .b = *right,
                  .c = {{pins[2], c.dtype()}, c.dense() ? c.shape.back() : c.strides[0], 0, false},
                  .accumulate = accumulate};
  call.a.span = {pins[0], a.dtype()};
  call.b.span = {pins[1], b.dtype()};
  call.c.batch_stride = call.m * call.n;
  backend(c.device()).matmul(pins.stream(), call);
}

}  // namespace shardgrad::detail
