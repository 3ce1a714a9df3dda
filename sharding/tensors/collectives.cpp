// The World's own collectives of plain tensors.

#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/collectives/rows.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

Array Shards::sum(const Array& values) {
  return reduce_over_ranks(Peers::all_of(*this), Meeting("sum"), values).first;
}

void World::barrier() {
  Invocation::receive([&] { return Received({}, shards_->meet(Meeting("barrier"))); });
  shards_->coordinator().residency().drop_idle();
}

Tensor World::broadcast(const Tensor& tensor, int root) {
  const Peers peers = Peers::of(*this);
  const auto from_root = [&](const Meeting& meeting, const Array& array) {
    Array bytes;
    shards_->all_or_none(meeting, [&] {
      bytes = rank() == root ? on_device(copied(array, array.dtype()), Device::cpu())
                             : Array::empty("broadcast", array.shape, array.dtype(), Device::cpu());
    });
    shards_->hosts().broadcast({Pins("broadcast", {writing(bytes)})[0], bytes.bytes()}, root);
    return Received(on_device(bytes, array.device()), false);
  };
  return peers.on_all_or_none("the end of broadcast", [&] {
    const Array& array = array_of("broadcast", tensor);
    if (root < 0 || root >= size()) fail("broadcast: there is no rank {} among {}", root, size());
    const Meeting meeting = with_shape_of(Meeting("broadcast"), array).with("root", root);
    return wrap(Invocation::receive([&] { return from_root(meeting, array); }).first);
  });
}

Tensor World::all_reduce(const Tensor& tensor, ReduceOp op) {
  return detail::all_reduce(Peers::of(*this), tensor, op);
}

Tensor World::all_gather(const Tensor& tensor) {
  return detail::all_gather(Peers::of(*this), tensor);
}

World::operator Ranks() const { return {shards_, size()}; }

Ranks World::team(int size) const {
  if (size < 1 || this->size() % size != 0) {
    fail("team: a size of {} does not divide the World's size of {}", size, this->size());
  }
  return {shards_, size};
}

}  // namespace shardgrad
