#include "shardgrad/autograd/collectives/exchange.h"

#include <algorithm>
#include <deque>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kExchange = "exchange";

Dims sizes_of(const Box& box) {
  Dims sizes;
  for (const Range range : box) sizes.push_back(range.size());
  return sizes;
}

/// Of an array that holds `own`, what also lies in `other`.
Array overlap(Array array, const Box& own, const Box& other) {
  for (std::size_t dim = 0; dim < own.size(); ++dim) {
    const std::int64_t begin = std::max(own[dim].begin, other[dim].begin);
    const std::int64_t end = std::max(begin, std::min(own[dim].end, other[dim].end));
    array = array.sliced(dim, begin - own[dim].begin, end - begin);
  }
  return array;
}

/// This rank's buffers for an exchange.
class Shipping {
 public:
  explicit Shipping(const Peers& peers) : peers_(peers) {}

  /// Packs what a tensor sends, and makes room for what it gets.
  void add(const Array& given, const Passage& passage) {
    const Array source = on_device(given, peers_.job->device());
    const Box& had = passage.from[peers_.place()];
    const Box& wanted = passage.to[peers_.place()];
    const bool adds = !passage.from_tiles;
    const Array& total = totals_.emplace_back(
        adds ? filled(sizes_of(wanted), 0, widened(source.dtype()), source.device())
             : Array::empty(kExchange, sizes_of(wanted), source.dtype(), source.device()));
    for (int place = 0; place < peers_.team.size; ++place) {
      Array leaving = overlap(source, had, passage.to[place]);
      const Array target = overlap(total, wanted, passage.from[place]);
      // A sharded tensor is not gathered after the meeting, when no rank would serve it.
      if (leaving.storage->sharded()) leaving = copied(leaving, leaving.dtype());
      if (place == peers_.place()) {
        arrivals_.push_back({target, leaving, adds});
        continue;
      }
      deliver(sends_, place, densified(leaving), Access::Read);
      const bool in_place = !adds && target.dense();
      const Array room =
          in_place ? target
                   : Array::empty(kExchange, target.shape, source.dtype(), source.device());
      deliver(receives_, place, room, Access::Write);
      if (!in_place) arrivals_.push_back({target, room, adds});
    }
  }

  /// The new box of each tensor. It follows a meeting.
  std::vector<Array> finish() {
    peers_.job->exchange(peers_.team, sends_, receives_);
    for (const Arrival& one : arrivals_) accumulate(one.target, one.values, !one.adds);
    return totals_;
  }

 private:
  struct Arrival {
    Array target, values;
    bool adds;
  };

  void deliver(std::vector<Delivery>& deliveries, int place, const Array& dense, Access access) {
    if (dense.size() == 0) return;
    const Pins& pins =
        pins_.emplace_back(kExchange, std::array{Use{&pinned_.emplace_back(dense), access}});
    deliveries.push_back({place, {pins[0], dense.bytes()}});
  }

  const Peers& peers_;
  std::vector<Array> totals_;
  std::vector<Arrival> arrivals_;
  std::deque<Array> pinned_;
  std::deque<Pins> pins_;
  std::vector<Delivery> sends_, receives_;
};

Digest digest_of(Digest digest, const Passage& passage) {
  for (const std::vector<Box>* boxes : {&passage.from, &passage.to}) {
    for (const Box& box : *boxes) digest.add(std::as_bytes(std::span(box)));
  }
  return digest;
}

CollectiveCall::Map along(const Peers& peers, std::vector<Passage> passages) {
  return [peers, passages = std::move(passages)](const Meeting& meeting,
                                                 const std::vector<Tensor>& inputs) {
    return exchange(peers, meeting, inputs, passages);
  };
}

}  // namespace

std::vector<Tensor> exchange(const Peers& peers, const Meeting& meeting,
                             const std::vector<Tensor>& tensors,
                             const std::vector<Passage>& passages, Digest agreed) {
  const auto varies = [&](std::size_t i) {
    return !passages[i].constant && is_floating(tensors[i].dtype());
  };
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    agreed = digest_of(agreed.add(static_cast<std::uint64_t>(tensors[i].dtype())), passages[i]);
    if (varies(i)) inputs.push_back(tensors[i]);
  }
  CollectiveCall call(peers, meeting, inputs);
  call.meeting.with("shapes and dtypes", agreed);

  std::vector<Array> totals;
  bool recorded = false;
  {
    Shipping shipping(peers);
    recorded = peers.job->all_or_none(call.meeting, [&] {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        shipping.add(array_of(meeting.kind(), tensors[i]), passages[i]);
      }
    });
    totals = shipping.finish();
  }

  std::vector<Tensor> results, outputs;
  std::vector<Passage> forth, back;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    results.push_back(
        wrap(on_device(densified(totals[i], tensors[i].dtype()), tensors[i].device())));
    if (!varies(i)) continue;
    const Passage& passage = forth.emplace_back(passages[i]);
    back.push_back({passage.to, passage.from, passage.to_tiles, passage.from_tiles});
    outputs.push_back(results.back());
  }
  if (recorded && !outputs.empty()) {
    call.record("all_to_all", "backward through all_to_all", outputs, along(peers, std::move(back)),
                along(peers, std::move(forth)));
  }
  return results;
}

std::vector<Range> runs_of_lengths(const std::vector<std::int64_t>& lengths) {
  std::vector<Range> runs;
  runs.reserve(lengths.size());
  for (std::int64_t first = 0; const std::int64_t length : lengths) {
    runs.push_back({first, first + length});
    first += length;
  }
  return runs;
}

}  // namespace shardgrad::detail
