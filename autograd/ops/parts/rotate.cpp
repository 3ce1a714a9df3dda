#include "shardgrad/autograd/ops/parts/rotate.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kOp = "rotate";

/// The transpose of a rotation is the rotation back, in which the halves swap their roles.
Tensor turn(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool back) {
  const Array& in = array_of(kOp, x);
  const Array& cos = array_of(kOp, cosines);
  const Array& sin = array_of(kOp, sines);
  const Array out = Array::empty(kOp, in.shape, in.dtype(), in.device());
  const auto half = [back](const Array& array, bool second) {
    const std::int64_t width = array.shape.back() / 2;
    return array.sliced(array.rank() - 1, second != back ? width : 0, width);
  };
  const Array a = half(in, false), b = half(in, true);
  const Array first = half(out, false), second = half(out, true);
  map<functors::Mul>(kOp, first, {a, cos});
  map<functors::SubScaled>(kOp, first, {first, b, sin});
  map<functors::Mul>(kOp, second, {b, cos});
  map<functors::AddScaled>(kOp, second, {second, a, sin});
  return record(kOp, out, {x}, {cosines, sines},
                [back](Step& s) { s.give(0, turn(s.cotangent(), s.saved(0), s.saved(1), !back)); });
}

}  // namespace

Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines) {
  return turn(x, cosines, sines, false);
}

}  // namespace shardgrad::detail
