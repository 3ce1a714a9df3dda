#include "shardgrad/autograd/ops/parts/rotate.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kRotate = "rotate";

/// The transpose of a rotation is the rotation back, in which the halves swap their roles.
Tensor turn(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool back) {
  const Array& in = array_of(kRotate, x);
  const Array& cos = array_of(kRotate, cosines);
  const Array& sin = array_of(kRotate, sines);
  const Array out = Array::empty(kRotate, in.shape, in.dtype(), in.device());
  const auto half = [back](const Array& array, bool second) {
    const std::int64_t width = array.shape.back() / 2;
    return array.sliced(array.rank() - 1, second != back ? width : 0, width);
  };
  const Array a = half(in, false), b = half(in, true);
  const Array first = half(out, false), second = half(out, true);
  map<functors::Mul>(kRotate, first, {a, cos});
  map<functors::SubScaled>(kRotate, first, {first, b, sin});
  map<functors::Mul>(kRotate, second, {b, cos});
  map<functors::AddScaled>(kRotate, second, {second, a, sin});
  return record(kRotate, out, {x}, {cosines, sines},
                [back](Step& s) { s.give(0, turn(s.cotangent(), s.saved(0), s.saved(1), !back)); });
}

}  // namespace

Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines) {
  return turn(x, cosines, sines, false);
}

}  // namespace shardgrad::detail
