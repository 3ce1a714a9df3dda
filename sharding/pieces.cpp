// A rank's own part of sharded tensors, and new tensors that are sharded like others.

#include "shardgrad/sharding/coordinator.h"

namespace shardgrad::detail {

/// New units, and for each model the unit that will hold its copy.
struct Coordinator::Copies {
  std::vector<std::shared_ptr<Unit>> units;
  std::vector<std::shared_ptr<Unit>> homes;
  std::vector<Array> arrays;
};

void Coordinator::add(const std::shared_ptr<Unit>& unit) { units_.add(unit); }

void Coordinator::bind(const StoragePtr& storage, const std::shared_ptr<Unit>& unit,
                       std::size_t slot) {
  storage->attach(std::make_unique<ShardBacking>(
      std::static_pointer_cast<Coordinator>(shared_from_this()), unit, slot));
  unit->slots[slot].storage = storage;
}

Array Coordinator::storage_for(const std::shared_ptr<Unit>& unit, std::size_t slot,
                               const Dims& shape) {
  StoragePtr storage = unit->slots[slot].storage.lock();
  if (!storage) {
    storage = std::make_shared<Storage>(count(shape), unit->dtype, unit->device, nullptr);
    bind(storage, unit, slot);
  }
  return Array::over(std::move(storage), shape);
}

std::uint64_t Coordinator::identity(const Storage& storage) const {
  const ShardBacking& backing = ShardBacking::of(storage);
  return Digest().add(backing.unit->id).add(backing.slot).value();
}

Range Coordinator::range(const Array& array) const {
  const ShardBacking& backing = ShardBacking::of(*array.storage);
  return backing.unit->layout->share(backing.slot, rank_);
}

bool Coordinator::aligned(const Array& a, const Array& b) const {
  const ShardBacking& first = ShardBacking::of(*a.storage);
  const ShardBacking& second = ShardBacking::of(*b.storage);
  return first.unit->layout->section() == second.unit->layout->section() &&
         first.unit->layout->place(first.slot) == second.unit->layout->place(second.slot);
}

Array Coordinator::local(const Array& array) {
  if (!array.storage->sharded()) return array;
  const ShardBacking& backing = ShardBacking::of(*array.storage);
  check_usable(backing.unit.get());
  return backing.unit->slots[backing.slot].piece;
}

void Coordinator::written(const Array& array) {
  if (!array.storage->sharded()) return;
  array.storage->bump_version();
  residency_.drop(*ShardBacking::of(*array.storage).unit);
}

Coordinator::Copies Coordinator::plan_copies(std::span<const Array> models,
                                             FunctionRef<DType(DType)> dtype) {
  Copies copies;
  std::map<UnitId, std::shared_ptr<Unit>> latest;
  for (const Array& model : models) {
    const ShardBacking& backing = ShardBacking::of(*model.storage);
    std::shared_ptr<Unit>& home = latest[backing.unit->id];
    if (!home || !home->slots[backing.slot].storage.expired()) {
      home = copies.units.emplace_back(Units::like(*backing.unit, dtype(backing.unit->dtype)));
    }
    copies.homes.push_back(home);
    copies.arrays.push_back(storage_for(home, backing.slot, model.shape));
  }
  return copies;
}

std::vector<Array> Coordinator::allocate_like(std::span<const Array> models,
                                              std::optional<DType> dtype) {
  Meeting meeting("allocating shards");
  for (const Array& model : models) meeting.on(model);
  Copies copies = plan_copies(models, [&](DType own) { return dtype.value_or(own); });
  together(meeting, [&] {
    for (std::size_t i = 0; i < models.size(); ++i) {
      Unit& home = *copies.homes[i];
      home.slots[ShardBacking::of(*models[i].storage).slot].piece =
          Array::empty("allocate", range(models[i]).size(), home.dtype, home.device);
    }
  });
  for (const std::shared_ptr<Unit>& unit : copies.units) add(unit);
  return std::move(copies.arrays);
}

std::vector<Array> Coordinator::allocate_sums(std::span<const Array> models) {
  Copies copies = plan_copies(models, [](DType own) { return widened(own); });
  for (std::size_t i = 0; i < models.size(); ++i) {
    copies.homes[i]->origin = ShardBacking::of(*models[i].storage).unit->id;
  }
  for (const std::shared_ptr<Unit>& unit : copies.units) add(unit);
  return std::move(copies.arrays);
}

}  // namespace shardgrad::detail
