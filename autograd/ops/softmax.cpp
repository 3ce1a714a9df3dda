#include "shardgrad/autograd/ops/softmax.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"

namespace shardgrad {

using namespace detail;

namespace {

Rows softmax_rows(const Array& array) {
  const Axis axis = axis_of(array.shape, array.rank() - 1);
  return {axis.outer, axis.length};
}

Tensor backward(const char* op, const Tensor& g, const Tensor& y, bool log);

// The derivatives of dx = y (g − Σ g y), or of g − exp(y) Σ g. Their terms cancel, and so are
// computed in float32 for bfloat16.
void double_backward(const char* op, bool log, Step& s) {
  const DType dtype = widened(s.cotangent().dtype());
  const auto total = [](const Tensor& x) { return sum(x, -1, true); };
  const Tensor h = to(s.cotangent(), dtype);
  const Tensor y = s.saved(1);
  if (log) {
    const Tensor weighted = h * exp(to(y, dtype));
    s.give(0, [&] { return h - total(weighted); });
    s.give(1, [&] { return weighted * -total(to(s.saved(0), dtype)); });
    return;
  }
  s.give(1, [&] {
    // In several statements, since each keeps its temporaries to its end.
    const Tensor g = to(s.saved(0), dtype);
    const Tensor mean_g = total(g * y);
    const Tensor mean_h = total(h * y);
    const Tensor centred = h * (g - mean_g);
    return centred - g * mean_h;
  });
  s.give(0, [&] { return backward(op, s.cotangent(), y, false); });
}

Tensor backward(const char* op, const Tensor& g, const Tensor& y, bool log) {
  Array dx = Array::empty(op, y.shape(), y.dtype(), y.device());
  launch(op, {reading(array_of(op, g)), reading(array_of(op, y)), writing(dx)},
         [&](const Launch& call) {
           call.backend.softmax_backward(call.stream, softmax_rows(dx), log, call[0], call[1],
                                         call[2]);
         });
  return record(op, std::move(dx), {g, y}, {{g, for_input(1)}, y},
                [op, log](Step& s) { double_backward(op, log, s); });
}

Tensor normalise(const char* op, const Tensor& x, std::int64_t dim, bool log) {
  const Array& array = floating_array_of(op, x);
  if (checked_dim(op, dim, array.shape) + 1 < array.rank()) {
    return transpose(normalise(op, transpose(x, dim, -1), -1, log), dim, -1);
  }
  Array y = Array::empty(op, array.shape, array.dtype(), array.device());
  launch(op, {reading(array), writing(y)}, [&](const Launch& call) {
    call.backend.softmax(call.stream, softmax_rows(y), log, call[0], call[1]);
  });
  return record(op, std::move(y), {x}, {kResult},
                [op, log](Step& s) { s.give(0, backward(op, s.cotangent(), s.saved(0), log)); });
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) { return normalise("softmax", x, dim, false); }

Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  return normalise("log_softmax", x, dim, true);
}

}  // namespace shardgrad
