#include "shardgrad/sharding/tensors/shards.h"

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shard_backing.h"

namespace shardgrad::detail {

/// New units, and a tensor in one of them for each model.
struct Shards::Copies {
  std::vector<std::shared_ptr<Unit>> units;
  std::vector<Array> arrays;
};

void Shards::bind(const StoragePtr& storage, const std::shared_ptr<Unit>& unit,
                  std::size_t member) {
  storage->attach(std::make_unique<ShardBacking>(
      std::static_pointer_cast<Shards>(shared_from_this()), unit, member));
  unit->members[member].storage = storage;
}

Array Shards::tensor_of(const std::shared_ptr<Unit>& unit, std::size_t member, const Dims& shape) {
  StoragePtr storage = unit->members[member].storage.lock();
  if (!storage) {
    storage = std::make_shared<Storage>(count(shape), unit->dtype, unit->placement.device, nullptr);
    bind(storage, unit, member);
  }
  return Array::over(std::move(storage), shape);
}

bool Shards::meet(const Meeting& meeting) {
  coordinator_.check_usable();
  try {
    return coordinator_.meet(meeting);
  } catch (const Error&) {
    shared_failure_ = std::current_exception();
    throw;
  }
}

void Shards::abandon(const Meeting& failed) {
  if (!coordinator_.on_own_thread() || std::current_exception() == shared_failure_) return;
  coordinator_.abandon(failed);
  shared_failure_ = std::current_exception();
}

void Shards::commit(FunctionRef<void()> writes) {
  try {
    writes();
  } catch (const std::exception& cause) {
    if (size_ == 1) throw;
    coordinator_.ranks().end_job(
        text("failed in a write that the other ranks have made: {}", cause.what()));
  }
}

bool Shards::agree(std::uint64_t value) {
  // The ranks differ in a bit if it is set on some, and clear on some.
  std::array words{value, ~value};
  coordinator_.rounds().conclude();
  coordinator_.ranks().any({reinterpret_cast<std::uint8_t*>(words.data()), sizeof words});
  return (words[0] & words[1]) == 0;
}

std::uint64_t Shards::identity(const Storage& storage) const {
  const ShardBacking& backing = ShardBacking::of(storage);
  return Digest().add(backing.unit->id).add(backing.index).value();
}

std::uint64_t Shards::unit_of(const Storage& storage) const {
  return ShardBacking::of(storage).unit->id;
}

Range Shards::range(const Array& array) const {
  const ShardBacking& backing = ShardBacking::of(array);
  return backing.unit->own_elements(backing.index);
}

Replica Shards::replica(const Array& array) const {
  return array.storage->sharded() ? ShardBacking::of(array).unit->placement.replica() : Replica{};
}

bool Shards::aligned(const Array& a, const Array& b) const {
  const ShardBacking& first = ShardBacking::of(a);
  const ShardBacking& second = ShardBacking::of(b);
  return first.unit->placement.group_size == second.unit->placement.group_size &&
         first.unit->layout->section() == second.unit->layout->section() &&
         first.unit->layout->place(first.index) == second.unit->layout->place(second.index);
}

Array Shards::local(const Array& array) {
  if (!array.storage->sharded()) return array;
  const ShardBacking& backing = ShardBacking::of(array);
  coordinator_.check_usable(backing.unit.get());
  return backing.member().piece();
}

Array Shards::allocate_part(const Array& model, DType dtype) {
  const ShardBacking& backing = ShardBacking::of(model);
  return backing.unit->new_piece("allocate", backing.index, dtype);
}

void Shards::written(const Array& array) {
  if (!array.storage->sharded()) return;
  array.storage->bump_version();
  const ShardBacking& backing = ShardBacking::of(array);
  coordinator_.residency().outdate(*backing.unit, backing.index);
}

Shards::Copies Shards::plan_copies(std::span<const Array> models,
                                   FunctionRef<DType(std::size_t)> dtype) {
  Copies copies;
  copies.arrays.resize(models.size());
  // The units that copy one, and how many of them each member has filled.
  struct Homes {
    std::vector<std::shared_ptr<Unit>> units;
    std::map<std::size_t, std::size_t> filled;
  };
  std::map<std::pair<UnitId, DType>, Homes> all;
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (!models[i].defined()) continue;
    const ShardBacking& backing = ShardBacking::of(models[i]);
    Homes& homes = all[{backing.unit->id, dtype(i)}];
    const std::size_t next = homes.filled[backing.index]++;
    if (next == homes.units.size()) {
      homes.units.push_back(copies.units.emplace_back(backing.unit->like(dtype(i))));
    }
    copies.arrays[i] = tensor_of(homes.units[next], backing.index, models[i].shape);
  }
  return copies;
}

std::vector<Array> Shards::outlines(std::span<const Array> tensors) {
  Copies copies = plan_copies(tensors, [&](std::size_t i) { return tensors[i].dtype(); });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    ShardBacking::of(copies.arrays[i]).unit->id = ShardBacking::of(tensors[i]).unit->id;
  }
  return std::move(copies.arrays);
}

std::vector<Array> Shards::assemble(std::span<const Array> models, std::span<const Array> pieces) {
  Copies copies = plan_copies(models, [&](std::size_t i) { return pieces[i].dtype(); });
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (models[i].defined()) ShardBacking::of(copies.arrays[i]).member().set_piece(pieces[i]);
  }
  for (const std::shared_ptr<Unit>& unit : copies.units) coordinator_.units().add(unit);
  return std::move(copies.arrays);
}

std::vector<Array> Shards::allocate_like(std::span<const Array> models,
                                         std::optional<DType> dtype) {
  Meeting meeting("allocating shards");
  for (const Array& model : models) meeting.on(model);
  coordinator_.residency().drop_idle();  // so that they add nothing to the peak
  Copies copies =
      plan_copies(models, [&](std::size_t i) { return dtype.value_or(models[i].dtype()); });
  all_or_none(meeting, [&] {
    for (const Array& copy : copies.arrays) {
      const ShardBacking& backing = ShardBacking::of(copy);
      backing.member().set_piece(backing.unit->new_piece("allocate", backing.index));
    }
  });
  for (const std::shared_ptr<Unit>& unit : copies.units) coordinator_.units().add(unit);
  return std::move(copies.arrays);
}

std::vector<Array> Shards::allocate_sums(std::span<const Array> models) {
  Copies copies = plan_copies(models, [&](std::size_t i) { return widened(models[i].dtype()); });
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (!models[i].defined()) continue;
    Unit& home = *ShardBacking::of(copies.arrays[i]).unit;
    home.role = Unit::Role::OpenSums;
    home.origin = ShardBacking::of(models[i]).unit->id;
  }
  for (const std::shared_ptr<Unit>& unit : copies.units) coordinator_.units().add(unit);
  return std::move(copies.arrays);
}

void Shards::contribute(const Array& target, Addend addend) {
  const ShardBacking& backing = ShardBacking::of(target);
  coordinator_.check_usable(backing.unit.get());
  coordinator_.reducing().contribute(*backing.unit, backing.index, target.shape, addend);
}

bool Shards::close_sum(const Array& sum) {
  const ShardBacking& backing = ShardBacking::of(sum);
  backing.unit->role = Unit::Role::Values;
  return backing.member().piece().defined();
}

std::shared_ptr<Unit> Shards::gradients_of(const Array& parameter) {
  return coordinator_.units().gradients_of(*ShardBacking::of(parameter).unit);
}

Array Shards::gradient(const Array& parameter) {
  const ShardBacking& backing = ShardBacking::of(parameter);
  coordinator_.check_usable(backing.unit.get());
  const std::shared_ptr<Unit> gradients = gradients_of(parameter);
  if (!gradients->members[backing.index].piece().defined()) return {};
  return tensor_of(gradients, backing.index, parameter.shape);
}

void Shards::clear_gradients(std::span<const Array> parameters) {
  coordinator_.check_usable();
  Meeting meeting("zero_grad");
  for (const Array& parameter : parameters) {
    const Member& member = gradients_of(parameter)->members[ShardBacking::of(parameter).index];
    meeting.on(parameter).flag(meeting.flagged() || !member.storage.expired());
  }
  bool held_somewhere = false;
  try {
    held_somewhere = meet(meeting);
  } catch (const NoRoomToStart& failure) {
    // Terms that have no room would fail every meeting. They may go if all ranks have come to clear
    // them, and none holds a gradient.
    if (!failure.at_plain_meeting) throw;
    for (const Array& parameter : parameters) {
      coordinator_.discard_terms(*gradients_of(parameter), ShardBacking::of(parameter).index);
    }
    meet(meeting);
  }

  // A gradient that any rank still holds moves to a unit of its own, and keeps its values there.
  std::map<UnitId, std::shared_ptr<Unit>> keepers;
  for (const Array& parameter : parameters) {
    const std::shared_ptr<Unit> gradients = gradients_of(parameter);
    const std::size_t index = ShardBacking::of(parameter).index;
    Member& member = gradients->members[index];
    coordinator_.residency().outdate(*gradients, index);
    if (held_somewhere && member.piece().defined()) {
      std::shared_ptr<Unit>& keeper = keepers[gradients->id];
      if (!keeper) coordinator_.units().add(keeper = gradients->like(gradients->dtype));
      keeper->members[index] = member;
      if (const StoragePtr storage = member.storage.lock()) {
        ShardBacking::of(*storage).unit = keeper;
        coordinator_.units().note_release(*gradients);
      }
    }
    member.set_piece({});
    member.storage.reset();
  }
}

void Shards::set_gradient(const Array& parameter, const Array& piece) {
  gradients_of(parameter)->members[ShardBacking::of(parameter).index].set_piece(piece);
}

}  // namespace shardgrad::detail
