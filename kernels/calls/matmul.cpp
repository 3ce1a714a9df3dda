#include "shardgrad/kernels/calls/matmul.h"

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/launch.h"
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

/// For operands that BLAS can walk, which are the first three that are pinned.
MatmulCall call_of(const Pins& pins, const Array& a, Matrices left, const Array& b, Matrices right,
                   const Array& c) {
  left.span = {pins[0], a.dtype()};
  right.span = {pins[1], b.dtype()};
  const std::int64_t m = c.shape[c.rank() - 2];
  const std::int64_t n = c.shape.back();
  return {.batch = c.rank() == 3 ? c.shape[0] : 1,
          .m = m,
          .n = n,
          .k = a.shape.back(),
          .a = left,
          .b = right,
          .c = {{pins[2], c.dtype()}, c.dense() ? n : c.strides[0], m * n, false}};
}

/// `multiply_onto` in one kernel, if the back end has one.
bool multiplied_at_once(const char* op, const Array& a, const Array& b, const Array& c,
                        const Array& onto, const Array& bias) {
  const DType dtype = c.dtype();
  const auto left = layout_of(a);
  const auto right = layout_of(b);
  if (!left || !right || a.size() == 0 || a.dtype() != dtype || b.dtype() != dtype ||
      (onto.defined() && (onto.dtype() != dtype || !onto.has_strides(c.strides))) ||
      (bias.defined() && (bias.dtype() != dtype || !bias.dense()))) {
    return false;
  }
  const Pins pins(op, {reading(a), reading(b), writing(c), reading(onto), reading(bias)});
  const Computing computing("matmul", op);
  return backend(c.device())
      .affine(pins.stream(),
              {call_of(pins, a, *left, b, *right, c), {pins[3], dtype}, {pins[4], dtype}});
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
  const bool narrow = a.dtype() == b.dtype() && traits(c.device()).multiplies_bfloat16;
  const auto dtype_for = [narrow](const Array& x) { return narrow ? x.dtype() : kernel_dtype(x); };
  if (!left || dtype_for(a) != a.dtype()) {
    return multiply(op, copied(a, dtype_for(a)), b, c, accumulate);
  }
  if (!right || dtype_for(b) != b.dtype()) {
    return multiply(op, a, copied(b, dtype_for(b)), c, accumulate);
  }

  const Pins pins(op, {reading(a), reading(b), writing(c)});
  const Computing computing("matmul", op);
  MatmulCall call = call_of(pins, a, *left, b, *right, c);
  call.accumulate = accumulate;
  backend(c.device()).matmul(pins.stream(), call);
}

void multiply_onto(const char* op, const Array& a, const Array& b, const Array& c,
                   const Array& onto, const Array& bias) {
  if (c.size() == 0) return;
  if (!bias.defined() && !onto.defined()) return multiply(op, a, b, c, false);
  // The same kernel serves in place or not, so the bits do not depend on who else holds `onto`.
  if (traits(c.device()).has_affine && multiplied_at_once(op, a, b, c, onto, bias)) return;
  if (!bias.defined() && onto.storage == c.storage) return multiply(op, a, b, c, true);
  const Pins together(op, {reading(a), reading(b), reading(onto), reading(bias)});
  const DType dtype = kernel_dtype(c);
  const Array sum = dtype == c.dtype() ? c : Array::empty(op, c.shape, dtype, c.device());
  if (onto.defined() && bias.defined()) {
    map<functors::Add>("add", sum, {onto, bias});
  } else {
    assign(sum, onto.defined() ? onto : bias);
  }
  multiply(op, a, b, sum, true);
  if (dtype != c.dtype()) assign(c, sum);
}

}  // namespace shardgrad::detail
