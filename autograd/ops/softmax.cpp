#include "shardgrad/autograd/ops/softmax.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"

namespace shardgrad {

using namespace detail;

namespace {

Rows rows_of(const Array& array) {
  const Axis axis = axis_of(array.shape, array.rank() - 1);
  return {axis.outer, axis.length};
}

Tensor backward(const char* op, const Tensor& g, const Tensor& y, bool log) {
  if (Step::recording()) {
    return log ? g - exp(y) * sum(g, -1, true) : y * (g - sum(g * y, -1, true));
  }
  Array dx = Array::empty(op, y.shape(), y.dtype(), y.device());
  launch(op, {reading(array_of(op, g)), reading(array_of(op, y)), writing(dx)},
         [&](const Launch& call) {
           call.backend.softmax_backward(call.stream, rows_of(dx), log, call[0], call[1], call[2]);
         });
  return wrap(std::move(dx));
}

Tensor normalise(const char* op, const Tensor& x, std::int64_t dim, bool log) {
  const Array& array = floating_array_of(op, x);
  if (checked_dim(op, dim, array.shape) + 1 < array.rank()) {
    return transpose(normalise(op, transpose(x, dim, -1), -1, log), dim, -1);
  }
  Array y = Array::empty(op, array.shape, array.dtype(), array.device());
  launch(op, {reading(array), writing(y)}, [&](const Launch& call) {
    call.backend.softmax(call.stream, rows_of(y), log, call[0], call[1]);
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
