#include "shardgrad/autograd/state/update.h"

#include <bit>

#include "shardgrad/autograd/recompute/run.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

bool sharded(const Array& array) { return array.defined() && array.storage->sharded(); }

void check_writable(const char* op, const Array& target, const Array& operand) {
  if (target.repeats()) {
    fail("{}: {} is expanded, so its elements share memory; write to a clone()", op,
         describe(target));
  }
  if (!operand.defined()) return;
  if (!broadcasts_to(operand.shape, target.shape)) {
    fail("{}: {} does not broadcast to the shape {} of {}", op, operand.shape, target.shape,
         describe(target));
  }
  if (operand.device() != target.device()) {
    fail("{}: its operands are on {} and on {}; move one with to(device)", op, target.device(),
         operand.device());
  }
}

bool by_shards(const Array& target, const Array& operand) {
  return sharded_alike(target, operand.defined() ? operand : target);
}

Digest digest_of(const Array& dense) {
  std::vector<std::byte> bytes(dense.bytes());
  download(bytes.data(), dense);
  return Digest().add(dense.shape).add(bytes);
}

void write_whole(Meeting meeting, const Array& target, const Array& operand, Write write) {
  // The first meeting completes a gradient that is the target, before it is read.
  Owners& owners = owners_of(target);
  owners.meet(meeting.on(target));
  const Array all = Array::over(target.storage, target.storage->size());
  Array view = target;
  view.storage = copied(all, all.dtype()).storage;
  if (operand.defined()) {
    const Array values = copied(operand, operand.dtype());
    meeting.with("an operand, which must be the same on every rank,", digest_of(values));
    write(view, values);
  } else {
    write(view, operand);
  }
  owners.meet(meeting);
  const Range range = owners.range(all);
  assign(owners.local(all),
         Array::over(view.storage, all.shape).sliced(0, range.begin, range.size()));
  owners.written(all);
}

}  // namespace

Owners& common_owners(const char* op, std::span<const Tensor> tensors) {
  Owners* common = &sole_owner();
  for (const Tensor& tensor : tensors) {
    if (!sharded(optional_array_of(tensor))) continue;
    Owners& owners = owners_of(optional_array_of(tensor));
    if (common != &sole_owner() && common != &owners) {
      fail("{}: its tensors are sharded in different Worlds", op);
    }
    common = &owners;
  }
  return *common;
}

Owners& meet_on(Meeting meeting, std::span<const Tensor> tensors) {
  Owners& owners = common_owners(meeting.kind(), tensors);
  for (const Tensor& tensor : tensors) {
    if (sharded(optional_array_of(tensor))) meeting.on(optional_array_of(tensor));
  }
  owners.meet(meeting);
  return owners;
}

bool sharded_alike(const Array& a, const Array& b) {
  return sharded(a) && &owners_of(a) == &owners_of(b) && a.whole() && b.whole() &&
         a.shape == b.shape && owners_of(a).aligned(a, b);
}

std::vector<Tensor> allocate_like(std::span<const Tensor> models, std::optional<DType> dtype) {
  std::vector<Tensor> made(models.size());
  for (const bool shards : {true, false}) {
    std::vector<std::size_t> places;
    std::vector<Array> arrays;
    for (std::size_t i = 0; i < models.size(); ++i) {
      const Array& array = optional_array_of(models[i]);
      if (!array.defined() || (sharded(array) && array.whole()) != shards) continue;
      places.push_back(i);
      arrays.push_back(array);
    }
    if (arrays.empty()) continue;
    arrays = (shards ? owners_of(arrays.front()) : sole_owner()).allocate_like(arrays, dtype);
    for (std::size_t i = 0; i < places.size(); ++i) made[places[i]] = wrap_new(arrays[i]);
  }
  return made;
}

void update(const Meeting& meeting, std::span<const Tensor> targets,
            std::span<const Tensor> operands, Write write) {
  const char* op = meeting.kind();
  const Tensor none;
  const auto operand_of = [&](std::size_t i) -> const Array& {
    return optional_array_of(operands.empty() ? none : operands[i]);
  };
  std::vector<std::size_t> by_shard, whole;
  std::vector<Tensor> in_shards;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Array& target = array_of(op, targets[i]);
    check_writable(op, target, operand_of(i));
    if (sharded(target) && !Run::admits_write(target)) continue;
    if (!by_shards(target, operand_of(i))) {
      whole.push_back(i);
      continue;
    }
    by_shard.push_back(i);
    in_shards.push_back(targets[i]);
    if (!operands.empty()) in_shards.push_back(operands[i]);
  }
  Owners& owners = meet_on(meeting, in_shards);

  // Shards come first, while no rank can be adding to a gradient among them.
  for (const std::size_t i : by_shard) {
    const Array& target = array_of(op, targets[i]);
    write(owners.local(target), operand_of(i).defined() ? owners.local(operand_of(i)) : Array());
    owners.written(target);
  }
  for (const std::size_t i : whole) {
    const Array& target = array_of(op, targets[i]);
    const Array& operand = operand_of(i);
    if (sharded(target)) {
      write_whole(meeting, target, operand, write);
      continue;
    }
    Run::write(target, [&] {
      write(target, operand.storage == target.storage ? copied(operand, operand.dtype()) : operand);
    });
  }
}

void initialise(const char* op, std::span<const Tensor> targets, std::span<const Recipe> recipes) {
  Digest digest;
  std::vector<Tensor> in_shards;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    check_writable(op, array_of(op, targets[i]), {});
    if (!by_shards(array_of(op, targets[i]), {})) continue;
    in_shards.push_back(targets[i]);
    digest.add(recipes[i].key.seed).add(recipes[i].key.sequence);
    digest.add(std::bit_cast<std::uint64_t>(recipes[i].a));
    digest.add(std::bit_cast<std::uint64_t>(recipes[i].b));
  }
  Owners& owners = meet_on(Meeting(op).with("seed and distribution", digest), in_shards);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Array& target = array_of(op, targets[i]);
    if (by_shards(target, {})) {
      generate(recipes[i], owners.range(target).begin, owners.local(target));
      owners.written(target);
    } else if (target.whole() && recipe_of(*target.storage)) {
      defer(*target.storage, recipes[i]);
    } else {
      const Tensor values =
          wrap(deferred(recipes[i], target.shape, target.dtype(), target.device()));
      update(Meeting(op), {&targets[i], 1}, {&values, 1},
             [](const Array& out, const Array& operand) { assign(out, operand); });
    }
  }
}

}  // namespace shardgrad::detail
