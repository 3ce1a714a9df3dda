// The collectives of plain tensors.

#include <functional>
#include <limits>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

namespace {

Array on_device(const Array& array, Device device) {
  return array.device() == device ? array : moved(array, device);
}

/// Sharded or not, a collective's operand counts only by its shape and type.
Meeting meeting_on(Meeting meeting, const Array& array) {
  const Digest shape = Digest().add(array.shape).add(static_cast<std::uint64_t>(array.dtype()));
  meeting.with("elements", static_cast<double>(array.size())).with("shape and dtype", shape);
  return meeting;
}

Meeting meeting_on(const char* kind, const Array& array) {
  return meeting_on(Meeting(kind), array);
}

/// Meets, and gives [ranks, elements] of every rank's values.
Received gather_rows(Shards& world, const Meeting& meeting, const Array& values) {
  const Placement& everyone = world.coordinator().everyone();
  Array rows;
  const bool raised = world.all_or_none(meeting, [&] {
    rows =
        Array::empty("all_gather", {world.size(), values.size()}, values.dtype(), everyone.device);
    assign(rows.selected(0, world.rank()).as(values.shape), on_device(values, everyone.device));
  });
  if (values.size() > 0) {
    const Pins pins("all_gather", {writing(rows)});
    world.coordinator().transfer(
        {{Collective::Kind::Gather, everyone.group(), pins[0], values.size(), rows.dtype()}});
  }
  return {on_device(rows, values.device()), raised};
}

/// Meets, and combines a plain array over all ranks, as float32 for bfloat16. It may then run out
/// of memory on one rank, so it belongs inside `all_or_none`.
Received reduce_over_ranks(Shards& world, const Meeting& meeting, const Array& values,
                           Collective::Kind kind = Collective::Kind::Sum) {
  const Placement& everyone = world.coordinator().everyone();
  const std::int64_t section = (values.size() + world.size() - 1) / world.size();
  Array buffer;
  Array total;
  const bool raised = world.all_or_none(meeting, [&] {
    buffer = filled(section * world.size(), 0, compute_dtype(values.dtype()), everyone.device);
    total = buffer.sliced(0, 0, values.size()).as(values.shape);
    assign(total, on_device(values, everyone.device));
  });
  if (section > 0) {
    const Pins pins("all_reduce", {writing(buffer)});
    world.coordinator().transfer(
        {{kind, everyone.group(), pins[0], section, buffer.dtype()},
         {Collective::Kind::Gather, everyone.group(), pins[0], section, buffer.dtype()}});
  }
  return {total.whole() && values.device() == everyone.device
              ? total
              : on_device(copied(total, total.dtype()), values.device()),
          raised};
}

constexpr const char* kTangent = "the tangent of all_reduce";

using SharedShards = std::shared_ptr<Shards>;

/// A collective's result, on every rank or on none. A replay meets no one, and so cannot agree.
Tensor on_all_ranks(Shards& world, const char* kind, FunctionRef<Tensor()> collective) {
  if (Invocation::replays()) return collective();
  Tensor result;
  world.all_or_none(kind, [&] { result = collective(); });
  return result;
}

Tensor all_reduce(const SharedShards& ranks, Meeting meeting, const Tensor& x, double scale);

/// Records a collective whose derivative sums the ranks' cotangents, and gives x `own(sum)`.
/// If any rank's operand has a graph, every rank's loss depends on that graph. `again` gives its
/// tangent.
template <class Own>
void record_collective(const char* op, const char* backward_kind, const SharedShards& ranks,
                       const Tensor& x, const Tensor& result, double scale, const Own& own,
                       FunctionRef<Tensor(const Tensor&)> again) {
  // `call` tells the backward passes of two calls apart.
  const auto derivative = [=, shape = result.shape(),
                           call = ranks->coordinator().meetings()](NodeContext& c) {
    const Edge& input = c.input(0);
    const Tensor g =
        c.cotangent().defined() ? c.cotangent() : wrap(filled(shape, 0, input.dtype, input.device));
    const Meeting back = Meeting(backward_kind).with("call", Digest().add(call));
    c.give(0, own(all_reduce(ranks, back, g, scale)));
  };
  record_many(op, {&x, 1}, {&result, 1}, {}, derivative, {.linear = again, .meets = true});
}

Tensor all_reduce(const SharedShards& ranks, Meeting meeting, const Tensor& x, double scale) {
  const Array& array = array_of("all_reduce", x);
  meeting = in_these_modes(meeting.with("scale", scale));
  meeting.flag(is_differentiated(x));
  const auto [total, recorded] =
      Invocation::receive([&] { return reduce_over_ranks(*ranks, meeting, array); });
  if (scale != 1) map<functors::Mul>("all_reduce", total, {total, Scalar(scale)});
  Tensor result = wrap(densified(total, promote(array.dtype(), DType::Int64)));
  if (recorded) {
    record_collective(
        "all_reduce", "backward through all_reduce", ranks, x, result, scale, std::identity(),
        [&](const Tensor& t) { return all_reduce(ranks, Meeting(kTangent), t, scale); });
  }
  return result;
}

/// The largest or the smallest of each element over the ranks, with no graph, and whether any rank
/// raised the flag. A transport takes only maxima, and no NaN, so a second row says where those
/// are.
std::pair<Tensor, bool> extreme_values(Shards& ranks, const Meeting& meeting, const Tensor& x,
                                       bool smallest) {
  const NoGrad unrecorded;
  const bool floating = is_floating(x.dtype());
  const auto turned = [&](const Tensor& t) { return !smallest ? t : floating ? -t : -1 - t; };
  Tensor own = turned(x.to(compute_dtype(x.dtype())).flatten());
  if (floating) own = stack({own.masked_fill(isnan(own), 0), isnan(own).to(own.dtype())});
  const auto [maxima, raised] = Invocation::receive([&] {
    return reduce_over_ranks(ranks, meeting, array_of("all_reduce", own), Collective::Kind::Max);
  });
  Tensor all = wrap(maxima);
  if (floating) all = all[0].masked_fill(all[1] > 0, std::numeric_limits<double>::quiet_NaN());
  return {wrap(copied(array_of("all_reduce", turned(all)).as(x.shape()), x.dtype())), raised};
}

// As in `amax`, the ranks that tie share the derivative.
Tensor extreme(const SharedShards& ranks, const Tensor& x, bool smallest) {
  Meeting meeting = meeting_on(smallest ? "all_reduce to a minimum" : "all_reduce to a maximum",
                               array_of("all_reduce", x));
  meeting = in_these_modes(meeting.flag(is_differentiated(x)));
  const auto [result, recorded] = extreme_values(*ranks, meeting, x, smallest);
  if (!recorded) return result;
  const Tensor ties = (x == result).to(widened(x.dtype()));
  const Tensor share = ties / all_reduce(ranks, Meeting("the ties of all_reduce"), ties, 1);
  record_collective(
      "all_reduce", "backward through all_reduce", ranks, x, result, 1,
      [share](const Tensor& sum) { return (sum * share).to(sum.dtype()); },
      [&](const Tensor& t) {
        return all_reduce(ranks, Meeting(kTangent), t * share, 1).to(t.dtype());
      });
  return result;
}

/// Each rank's elements as a row.
Tensor rows_of_ranks(const SharedShards& ranks, const Tensor& x) {
  constexpr const char* kind = "all_gather";
  const Array& array = array_of(kind, x);
  const Meeting meeting = in_these_modes(meeting_on(kind, array)).flag(is_differentiated(x));
  const auto [rows, recorded] =
      Invocation::receive([&] { return gather_rows(*ranks, meeting, array); });
  Tensor result = wrap(rows);
  if (recorded) {
    record_collective(
        "all_gather", "backward through all_gather", ranks, x, result, 1,
        [rank = ranks->rank(), shape = array.shape](const Tensor& sum) {
          return sum[rank].reshape(shape);
        },
        [&](const Tensor& t) { return rows_of_ranks(ranks, t); });
  }
  return result;
}

}  // namespace

Array Shards::sum(const Array& values) {
  return reduce_over_ranks(*this, Meeting("sum"), values).first;
}

Tensor Shards::all_reduce(const Meeting& meeting, const Tensor& own) {
  return on_all_ranks(*this, "the end of all_reduce", [&] {
    return shardgrad::all_reduce(std::static_pointer_cast<Shards>(shared_from_this()),
                                 meeting_on(meeting, array_of("all_reduce", own)), own, 1);
  });
}

GradientOwners::Tally Shards::tally(const Meeting& meeting, std::int64_t own) {
  const auto [total, raised] = Invocation::receive([&] {
    Array sum;
    const bool any = all_or_none(
        meeting, [&] { sum = Array::empty(meeting.kind(), 1, DType::Int64, Device::cpu()); });
    Communicator& hosts = coordinator_.ranks();
    hosts.start_merge(&own, sizeof own, [](const void* from, void* into) {
      *static_cast<std::int64_t*>(into) += *static_cast<const std::int64_t*>(from);
    });
    hosts.wait([&] { return hosts.merged(); });
    upload(sum, &own);
    return Received(sum, any);
  });
  Tally all{0, raised, coordinator_.meetings()};
  download(&all.total, total);
  return all;
}

void World::barrier() {
  Invocation::receive([&] { return Received({}, shards_->meet(Meeting("barrier"))); });
  shards_->coordinator().residency().drop_idle();
}

Tensor World::broadcast(const Tensor& tensor, int root) {
  const auto from_root = [&] {
    const Array& array = array_of("broadcast", tensor);
    if (root < 0 || root >= size()) fail("broadcast: there is no rank {} among {}", root, size());
    Array bytes;
    shards_->all_or_none(meeting_on("broadcast", array).with("root", root), [&] {
      bytes = rank() == root ? on_device(copied(array, array.dtype()), Device::cpu())
                             : Array::empty("broadcast", array.shape, array.dtype(), Device::cpu());
    });
    shards_->coordinator().ranks().broadcast(
        {Pins("broadcast", {writing(bytes)})[0], bytes.bytes()}, root);
    return Received(on_device(bytes, array.device()), false);
  };
  return on_all_ranks(*shards_, "the end of broadcast",
                      [&] { return wrap(Invocation::receive(from_root).first); });
}

Tensor World::all_reduce(const Tensor& tensor, ReduceOp op) {
  return on_all_ranks(*shards_, "the end of all_reduce", [&] {
    const Array& array = op == ReduceOp::Mean ? floating_array_of("all_reduce", tensor)
                                              : array_of("all_reduce", tensor);
    if (op == ReduceOp::Max || op == ReduceOp::Min) {
      return extreme(shards_, tensor, op == ReduceOp::Min);
    }
    return shardgrad::all_reduce(shards_, meeting_on("all_reduce", array), tensor,
                                 op == ReduceOp::Mean ? 1.0 / size() : 1.0);
  });
}

World::operator Ranks() const { return Ranks(shards_); }

Tensor World::all_gather(const Tensor& tensor) {
  return on_all_ranks(*shards_, "the end of all_gather", [&] {
    Dims shape = array_of("all_gather", tensor).shape;
    shape.insert(checked_new_dim("all_gather", 0, shape), size());
    return rows_of_ranks(shards_, tensor).reshape(shape);
  });
}

}  // namespace shardgrad
