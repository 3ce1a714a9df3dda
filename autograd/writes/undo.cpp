#include "shardgrad/autograd/writes/undo.h"

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {

void Undo::all_or_none(Owners& owners, const Meeting& meeting, FunctionRef<void(Undo&)> work) {
  Undo undo;
  try {
    owners.all_or_none(meeting, [&] { work(undo); });
  } catch (...) {
    owners.commit([&] { undo.restore(); });
    throw;
  }
}

void Undo::keep(const Array& target) {
  const StoragePtr& storage = target.storage;
  if (storage->sharded() && !sharded_.insert(storage.get()).second) return;
  secure_for_write("write", target);
  const Array part = owners_of(target).local(target);
  Array values = owners_of(target).allocate_part(target, part.dtype());
  assign(values, part);
  kept_.push_back({target, part, std::move(values), storage->version()});
}

void Undo::restore() {
  for (auto kept = kept_.rbegin(); kept != kept_.rend(); ++kept) {
    assign(kept->part, kept->values);
    owners_of(kept->target).written(kept->target);
    kept->target.storage->restore_version(kept->version);
  }
}

}  // namespace shardgrad::detail
