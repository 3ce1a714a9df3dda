#include "shardgrad/autograd/ops/softmax.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/rows.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The derivative of the node that `softmax_double_backward` records.
void softmax_beyond(bool log, NodeContext& c) {
  const auto slope = [log](const std::vector<Tensor>& in) {
    const Tensor &g = in[0], &y = in[1];
    return log ? g - exp(y) * sum(g, -1, true) : y * (g - sum(g * y, -1, true));
  };
  formula_tiling(c.node().name, c.saved(0), 1, {{}, {}}, slope).differentiate_beyond(c);
}

void softmax_double_backward(bool log, NodeContext& c) {
  const char* op = c.node().name;
  const std::vector<Tensor> in = operands_and_cotangents(c);
  std::vector<GradientSum> sums = open_sums(c);
  run_rows(
      op, rows_in(in[0].shape()),
      {reading(array_of(op, in[0])), reading(array_of(op, in[1])), reading(array_of(op, in[2])),
       reading(optional_array_of(sums[0].before)), writing(sums[0].after),
       reading(optional_array_of(sums[1].before)), writing(sums[1].after)},
      [&](const Launch& k) {
        return SoftmaxDoubleBackward{log, k[0], k[1], k[2], k.total(3), k.total(5)};
      });
  close_sums(c, std::move(sums), in, [log](NodeContext& next) { softmax_beyond(log, next); });
}

void softmax_backward(bool log, NodeContext& c) {
  const char* op = c.node().name;
  const std::vector<Tensor> in{c.cotangent(), c.saved(0)};
  std::vector<GradientSum> sums = open_sums(c);
  run_rows(op, rows_in(in[0].shape()),
           {reading(array_of(op, in[0])), reading(array_of(op, in[1])),
            reading(optional_array_of(sums[0].before)), writing(sums[0].after)},
           [&](const Launch& k) {
             return SoftmaxBackward{log, k[0], k[1], k.total(2)};
           });
  close_sums(c, std::move(sums), in,
             [log](NodeContext& next) { softmax_double_backward(log, next); }, {},
             {c.node().footprint});
}

Tensor normalise(const char* op, const Tensor& x, std::int64_t dim, bool log) {
  const Array& array = floating_array_of(op, x);
  if (checked_dim(op, dim, array.shape) + 1 < array.rank()) {
    return transpose(normalise(op, transpose(x, dim, -1), -1, log), dim, -1);
  }
  Array y = Array::empty(op, array.shape, array.dtype(), array.device());
  launch(op, {reading(array), writing(y)}, [&](const Launch& call) {
    call.backend.softmax(call.stream, rows_in(y.shape), log, call[0], call[1]);
  });
  return record(op, std::move(y), {x}, {kResult},
                [log](NodeContext& c) { softmax_backward(log, c); },
                {Footprint::leading(std::max<std::size_t>(array.rank(), 1) - 1)});
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) { return normalise("softmax", x, dim, false); }

Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  return normalise("log_softmax", x, dim, true);
}

}  // namespace shardgrad
