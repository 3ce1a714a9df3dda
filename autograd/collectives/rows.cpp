#include "shardgrad/autograd/collectives/rows.h"

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kAllGather = "all_gather";
constexpr const char* kReduceScatter = "reduce_scatter";

Tensor rows_of_ranks(const Peers& peers, const Meeting& meeting, const Tensor& x);

CollectiveCall::Map as_map(Tensor (*collective)(const Peers&, const Meeting&, const Tensor&),
                           const Peers& peers) {
  return [collective, peers](const Meeting& meeting, const std::vector<Tensor>& inputs) {
    return std::vector{collective(peers, meeting, inputs[0])};
  };
}

void transfer_rows(const Peers& peers, Collective::Kind kind, const Array& rows) {
  const Pins pins("transfer", {writing(rows)});
  peers.job->transfer({{kind, peers.team, pins[0], rows.size() / peers.team.size, rows.dtype()}});
}

Tensor rows_of_ranks(const Peers& peers, const Meeting& meeting, const Tensor& x) {
  const Array& own = array_of(kAllGather, x);
  Dims shape = own.shape;
  shape.insert(checked_new_dim(kAllGather, 0, shape), peers.team.size);
  CollectiveCall call(peers, meeting, {x});
  call.compare(own);
  const auto [all, recorded] = call.receive([&] {
    Array rows;
    const bool raised = peers.job->all_or_none(call.meeting, [&] {
      rows = Array::empty(kAllGather, shape, own.dtype(), peers.job->device());
      assign(rows.selected(0, peers.place()), on_device(own, rows.device()));
    });
    transfer_rows(peers, Collective::Kind::Gather, rows);
    return Received(on_device(rows, own.device()), raised);
  });
  Tensor result = wrap(all);
  if (recorded) {
    call.record(kAllGather, "backward through all_gather", {result}, as_map(sum_of_rows, peers),
                as_map(rows_of_ranks, peers));
  }
  return result;
}

}  // namespace

Tensor sum_of_rows(const Peers& peers, const Meeting& meeting, const Tensor& x) {
  const Array& terms = array_of(kReduceScatter, x);
  CollectiveCall call(peers, meeting, {x});
  call.compare(terms);
  const auto [sum, recorded] = call.receive([&] {
    Array rows;
    const bool raised = peers.job->all_or_none(call.meeting, [&] {
      rows = copied(on_device(terms, peers.job->device()), compute_dtype(terms.dtype()));
    });
    transfer_rows(peers, Collective::Kind::Sum, rows);
    const Array own = copied(rows.selected(0, peers.place()), promote(terms.dtype(), DType::Int64));
    return Received(on_device(own, terms.device()), raised);
  });
  Tensor result = wrap(sum);
  if (recorded) {
    call.record(kReduceScatter, "backward through reduce_scatter", {result},
                as_map(rows_of_ranks, peers), as_map(sum_of_rows, peers));
  }
  return result;
}

Tensor all_gather(const Peers& peers, const Tensor& x) {
  return peers.on_all_or_none("the end of all_gather",
                              [&] { return rows_of_ranks(peers, Meeting(kAllGather), x); });
}

}  // namespace shardgrad::detail
