// The collectives of plain tensors.

#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/record.h"
#include "shardgrad/kernels/elementwise.h"
#include "shardgrad/runtime/fail.h"
#include "shardgrad/sharding/coordinator.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

namespace {

Array on_device(const Array& array, Device device) {
  return array.device() == device ? array : moved(array, device);
}

/// Sharded or not, a collective's operand counts only by its shape and type.
Meeting meeting_on(const char* kind, const Array& array) {
  const Digest shape = Digest().add(array.shape).add(static_cast<std::uint64_t>(array.dtype()));
  Meeting meeting(kind);
  meeting.with("elements", static_cast<double>(array.size())).with("shape and dtype", shape);
  return meeting;
}

// A sum over ranks is its own adjoint. `call` tells the backward passes of two calls apart.
Tensor all_reduce(const std::shared_ptr<Coordinator>& coordinator, Meeting meeting, const Tensor& x,
                  double scale) {
  const Array& array = array_of("all_reduce", x);
  meeting.with("scale", scale).flag(is_grad_enabled() && x.requires_grad());
  const auto [total, recorded] = coordinator->sum(meeting, array);
  if (scale != 1) map<functors::Mul>("all_reduce", total, {total, Scalar(scale)});
  Tensor result = wrap(densified(total, std::max(array.dtype(), DType::Int64)));
  if (!recorded || !is_grad_enabled()) return result;

  // If any rank's term has a graph, every rank's loss depends on that graph.
  const std::shared_ptr<Node> node = Node::make("all_reduce");
  node->meets = true;
  node->inputs = {Edge::to(x)};
  node->derivative = [coordinator, scale, call = coordinator->meetings()](Step& s) {
    const Edge& input = s.input(0);
    const Tensor g = s.cotangent().defined()
                         ? s.cotangent()
                         : wrap(filled(input.shape, 0, input.dtype, input.device));
    const Meeting back = Meeting("backward through all_reduce").with("call", Digest().add(call));
    s.give(0, all_reduce(coordinator, back, g, scale));
  };
  Node::attach(node, result);
  return result;
}

/// Each rank's elements as a row: the sum of tensors that are zero but for their own rank's row.
Tensor rows_of_ranks(const std::shared_ptr<Coordinator>& coordinator, const char* kind,
                     const Tensor& x) {
  const Meeting meeting = meeting_on(kind, array_of(kind, x));
  const int rank = coordinator->rank();
  const Tensor own = pad(x.reshape({1, x.numel()}), {0, 0, rank, coordinator->size() - 1 - rank});
  return all_reduce(coordinator, meeting, own, 1).to(x.dtype());
}

}  // namespace

std::pair<Array, bool> Coordinator::sum(Meeting meeting, const Array& values) {
  const std::int64_t section = (values.size() + size_ - 1) / size_;
  Array buffer;
  Array total;
  const bool raised = together(std::move(meeting), [&] {
    buffer = filled(section * size_, 0, compute_dtype(values.dtype()), device_);
    total = buffer.sliced(0, 0, values.size()).as(values.shape);
    assign(total, on_device(values, device_));
  });
  if (section > 0) {
    const Pins pins("all_reduce", {writing(buffer)});
    transport_->reduce_scatter(pins[0], section, buffer.dtype())->finish();
    transport_->all_gather(pins[0], section, buffer.dtype())->finish();
  }
  return {total.whole() && values.device() == device_
              ? total
              : on_device(copied(total, total.dtype()), values.device()),
          raised};
}

void World::barrier() { coordinator_->meet(Meeting("barrier")); }

Tensor World::broadcast(const Tensor& tensor, int root) {
  const Array& array = array_of("broadcast", tensor);
  if (root < 0 || root >= size()) fail("broadcast: there is no rank {} among {}", root, size());
  Array bytes;
  coordinator_->together(meeting_on("broadcast", array).with("root", root), [&] {
    bytes = rank() == root ? on_device(copied(array, array.dtype()), Device::cpu())
                           : Array::empty("broadcast", array.shape, array.dtype(), Device::cpu());
  });
  coordinator_->ranks().broadcast({Pins("broadcast", {writing(bytes)})[0], bytes.bytes()}, root);
  return wrap(on_device(bytes, array.device()));
}

Tensor World::all_reduce(const Tensor& tensor, ReduceOp op) {
  if (op == ReduceOp::Max) {
    return rows_of_ranks(coordinator_, "all_reduce to a maximum", tensor)
        .amax(0)
        .reshape(tensor.shape());
  }
  if (op == ReduceOp::Min) {
    return rows_of_ranks(coordinator_, "all_reduce to a minimum", tensor)
        .amin(0)
        .reshape(tensor.shape());
  }
  const Array& array = op == ReduceOp::Mean ? floating_array_of("all_reduce", tensor)
                                            : array_of("all_reduce", tensor);
  return shardgrad::all_reduce(coordinator_, meeting_on("all_reduce", array), tensor,
                               op == ReduceOp::Mean ? 1.0 / size() : 1.0);
}

Tensor World::all_gather(const Tensor& tensor) {
  const Tensor rows = rows_of_ranks(coordinator_, "all_gather", tensor);
  Dims shape = tensor.shape();
  shape.insert(0, size());
  return rows.reshape(shape);
}

}  // namespace shardgrad
