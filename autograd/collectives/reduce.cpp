#include "shardgrad/autograd/collectives/reduce.h"

#include <limits>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kAllReduce = "all_reduce";
constexpr const char* kThroughAllReduce = "backward through all_reduce";
constexpr const char* kEndOfAllReduce = "the end of all_reduce";

// It is its own transpose.
Tensor scaled_sum(const Peers& peers, Meeting meeting, const Tensor& x, double scale) {
  const Array& array = array_of(kAllReduce, x);
  CollectiveCall call(peers, meeting.with("scale", scale), {x});
  call.compare(array);
  const auto [total, recorded] =
      call.receive([&] { return reduce_over_ranks(peers, call.meeting, array); });
  if (scale != 1) map<functors::Mul>(kAllReduce, total, {total, Scalar(scale)});
  Tensor result = wrap(densified(total, promote(array.dtype(), DType::Int64)));
  const auto same = [peers, scale](const Meeting& next, const std::vector<Tensor>& in) {
    return std::vector{scaled_sum(peers, next, in[0], scale)};
  };
  if (recorded) call.record(kAllReduce, kThroughAllReduce, {result}, same, same);
  return result;
}

/// The largest or the smallest of each element over the team, with no graph, and whether any rank
/// raised the flag. A transport takes only maxima, and no NaN, so a second row says where those
/// are.
std::pair<Tensor, bool> extreme_values(const Peers& peers, const CollectiveCall& call,
                                       const Tensor& x, bool smallest) {
  const NoGrad unrecorded;
  const bool floating = is_floating(x.dtype());
  const auto turned = [&](const Tensor& t) { return !smallest ? t : floating ? -t : -1 - t; };
  Tensor own = turned(x.to(compute_dtype(x.dtype())).flatten());
  if (floating) own = stack({own.masked_fill(isnan(own), 0), isnan(own).to(own.dtype())});
  const auto [maxima, raised] = call.receive([&] {
    return reduce_over_ranks(peers, call.meeting, array_of(kAllReduce, own), Collective::Kind::Max);
  });
  Tensor all = wrap(maxima);
  if (floating) all = all[0].masked_fill(all[1] > 0, std::numeric_limits<double>::quiet_NaN());
  return {wrap(copied(array_of(kAllReduce, turned(all)).as(x.shape()), x.dtype())), raised};
}

// As in `amax`, the ranks that tie share the derivative.
Tensor extreme(const Peers& peers, const Tensor& x, bool smallest) {
  const Array& array = array_of(kAllReduce, x);
  CollectiveCall call(
      peers, Meeting(smallest ? "all_reduce to a minimum" : "all_reduce to a maximum"), {x});
  call.compare(array);
  const auto [result, recorded] = extreme_values(peers, call, x, smallest);
  if (!recorded) return result;
  const Tensor ties = (x == result).to(widened(x.dtype()));
  const Tensor share = ties / scaled_sum(peers, Meeting("the ties of all_reduce"), ties, 1);
  call.record(
      kAllReduce, kThroughAllReduce, {result},
      [peers, share](const Meeting& next, const std::vector<Tensor>& g) {
        return std::vector{(scaled_sum(peers, next, g[0], 1) * share).to(g[0].dtype())};
      },
      [&](const Meeting& next, const std::vector<Tensor>& t) {
        return std::vector{scaled_sum(peers, next, t[0] * share, 1).to(t[0].dtype())};
      });
  return result;
}

}  // namespace

Received reduce_over_ranks(const Peers& peers, const Meeting& meeting, const Array& values,
                           Collective::Kind kind) {
  const Device device = peers.job->device();
  const std::int64_t section = (values.size() + peers.team.size - 1) / peers.team.size;
  Array buffer;
  Array total;
  const bool raised = peers.job->all_or_none(meeting, [&] {
    buffer = filled(section * peers.team.size, 0, compute_dtype(values.dtype()), device);
    total = buffer.sliced(0, 0, values.size()).as(values.shape);
    assign(total, on_device(values, device));
  });
  {
    const Pins pins(kAllReduce, {writing(buffer)});
    peers.job->transfer({{kind, peers.team, pins[0], section, buffer.dtype()},
                         {Collective::Kind::Gather, peers.team, pins[0], section, buffer.dtype()}});
  }
  return {total.whole() && values.device() == device
              ? total
              : on_device(copied(total, total.dtype()), values.device()),
          raised};
}

Tensor sum_on_all(const Peers& peers, const Meeting& meeting, const Tensor& own) {
  return peers.on_all_or_none(kEndOfAllReduce, [&] { return scaled_sum(peers, meeting, own, 1); });
}

Tensor all_reduce(const Peers& peers, const Tensor& x, ReduceOp op) {
  return peers.on_all_or_none(kEndOfAllReduce, [&] {
    if (op == ReduceOp::Max || op == ReduceOp::Min) return extreme(peers, x, op == ReduceOp::Min);
    if (op == ReduceOp::Mean) floating_array_of(kAllReduce, x);
    return scaled_sum(peers, Meeting(kAllReduce), x,
                      op == ReduceOp::Mean ? 1.0 / peers.team.size : 1.0);
  });
}

}  // namespace shardgrad::detail
