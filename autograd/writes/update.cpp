#include "shardgrad/autograd/writes/update.h"

#include <bit>
#include <unordered_set>

#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/undo.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

bool sharded(const Array& array) { return array.defined() && array.storage->sharded(); }

bool trains_alone(const TensorImpl& impl) {
  if (const auto base = impl.viewed.lock(); base && trains_alone(*base)) return true;
  return impl.requires_grad && (impl.grad.defined() || impl.differentiated) &&
         !impl.array.storage->sharded();
}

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

Meeting meeting_on(const char* op, std::span<const Recipe> recipes) {
  Digest digest;
  for (const Recipe& recipe : recipes) {
    digest.add(static_cast<std::uint64_t>(recipe.kind))
        .add(recipe.key.seed)
        .add(recipe.key.sequence);
    digest.add(std::bit_cast<std::uint64_t>(recipe.a)).add(std::bit_cast<std::uint64_t>(recipe.b));
  }
  return Meeting(op).with("seed and distribution", digest);
}

/// One target, and its operand, which may be undefined.
struct Change {
  const Array& target;
  const Array& operand;

  /// Whether each owner has all that it needs for its own part, so that the write cannot fail.
  bool by_shards() const { return sharded_alike(target, operand.defined() ? operand : target); }
};

void write_plain(const Change& change, Write write) {
  const Array& target = change.target;
  const Array& operand = change.operand;
  const std::array operands{&target, &operand};
  OriginPtr origin =
      target.size() == target.storage->size()
          ? elementwise_origin(target.shape, std::span(operands).first(operand.defined() ? 2 : 1))
          : origin_of(Array::over(target.storage, target.storage->size()));
  Invocation::write(target, [&] {
    write(target, operand.storage == target.storage ? copied(operand, operand.dtype()) : operand);
  });
  target.storage->set_origin(std::move(origin));
}

void write_by_shards(Owners& owners, const Change& change, Write write) {
  write(owners.local(change.target),
        change.operand.defined() ? owners.local(change.operand) : Array());
  owners.written(change.target);
}

/// Writes to a whole copy of a sharded storage, in which only this owner's part has its values, and
/// keeps that part. So it gathers nothing but a sharded operand.
void write_through_copy(Owners& owners, const Array& target, const Array& operand, Write write) {
  const Array all = Array::over(target.storage, target.storage->size());
  const Range range = owners.range(all);
  const Array copy = filled(all.shape, 0, all.dtype(), all.device());
  const Array own = copy.sliced(0, range.begin, range.size());
  assign(own, owners.local(all));
  write({copy.storage, target.shape, target.strides, target.offset}, operand);
  assign(owners.local(all), own);
  owners.written(all);
}

/// Makes one write of a kind that may fail. No owner writes while another still reads.
void write_undoably(Owners& owners, Meeting meeting, const Change& change, Write write,
                    Undo& undo) {
  const auto& [target, operand] = change;
  if (!sharded(target)) {
    undo.keep(target);
    return write_plain(change, write);
  }
  meeting.on(target);
  Array values;
  if (operand.defined() && change.by_shards()) {
    meeting.on(operand);
  } else if (operand.defined()) {
    values = sharded(operand) ? copied(operand, operand.dtype()) : densified(operand);
    meeting.with("an operand, which must be the same on every rank,",
                 Digest().add(fingerprints({&values, 1})[0]));
  }
  owners.meet(meeting);
  undo.keep(target);
  change.by_shards() ? write_by_shards(owners, change, write)
                     : write_through_copy(owners, target, values, write);
}

/// Whether the writes by shards give the same if they come after all the others.
bool can_come_last(std::span<const Change> changes) {
  std::unordered_set<const Storage*> read;
  std::unordered_set<const Storage*> written;
  for (const Change& change : changes) {
    const Storage* target = change.target.storage.get();
    const Storage* operand = change.operand.storage.get();
    if (change.by_shards()) {
      read.insert(operand);
      written.insert(target);
    } else if (read.contains(target) || written.contains(target) || written.contains(operand)) {
      return false;
    }
  }
  return true;
}

void update_sharded(Owners& owners, const Meeting& meeting, std::span<const Change> changes,
                    Write write) {
  const bool reorders = can_come_last(changes);
  const auto waits = [&](const Change& change) { return reorders && change.by_shards(); };
  Meeting last = meeting;
  for (const Change& change : changes) {
    if (!waits(change)) continue;
    last.on(change.target);
    if (change.operand.defined()) last.on(change.operand);
  }
  Undo::all_or_none(owners, last, [&](Undo& undo) {
    for (const Change& change : changes) {
      if (!waits(change)) {
        write_undoably(owners, meeting, change, write, undo);
        continue;
      }
      secure_for_write(meeting.kind(), change.target);
      if (!is_floating(change.target.dtype())) {
        // A number that does not fit the type is refused even for no elements.
        const Array none = owners.local(change.target).sliced(0, 0, 0);
        write(none, change.operand.defined() ? none : Array());
      }
    }
  });
  owners.commit([&] {
    for (const Change& change : changes) {
      if (waits(change)) write_by_shards(owners, change, write);
    }
  });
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

void refuse_unsharded_steps(const char* op, const Parameters& targets) {
  for (const auto& [name, target] : targets) {
    if (!target.defined() || !trains_alone(impl_of(op, target))) continue;
    refuse_unsharded_step(op, text("'{}'", name));
  }
}

bool loses_derivative(const Tensor& tensor) {
  return tensor.defined() && ((this_thread.records && !tensor.is_leaf()) || has_tangent(tensor));
}

void checked_by_all(const char* op, std::span<const Tensor> tensors, FunctionRef<void()> checks) {
  Owners& owners = common_owners(op, tensors);
  &owners == &sole_owner() ? checks() : owners.prepare(Meeting(op), checks);
}

Meeting on_sharded(Meeting meeting, std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (sharded(optional_array_of(tensor))) meeting.on(optional_array_of(tensor));
  }
  return meeting;
}

Owners& meet_on(Meeting meeting, std::span<const Tensor> tensors) {
  Owners& owners = common_owners(meeting.kind(), tensors);
  owners.meet(on_sharded(std::move(meeting), tensors));
  return owners;
}

std::vector<std::uint64_t> sum_words(Owners& owners, std::vector<std::uint64_t> words) {
  const Array own =
      Array::empty("a sum over ranks", std::ssize(words), DType::Int64, Device::cpu());
  upload(own, words.data());
  download(words.data(), owners.sum(own));
  return words;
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
  std::vector<Change> changes;
  std::vector<Tensor> in_shards;
  checked_by_all(op, targets, [&] {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const TensorImpl& impl = impl_of(op, targets[i]);
      const Change change{impl.array, optional_array_of(operands.empty() ? none : operands[i])};
      check_writable(op, change.target, change.operand);
      // Beside a sharded model, any other leaf may be an input that is being optimised.
      if (trains_alone(impl) &&
          (impl.parameter || !impl.viewed.expired() || !Membership::shards_anything())) {
        refuse_unsharded_step(op, describe(impl.array));
      }
      if (sharded(change.target)) {
        if (!Invocation::admits_write(change.target)) continue;
        in_shards.push_back(targets[i]);
      }
      changes.push_back(change);
    }
  });
  if (in_shards.empty()) {
    // Initial values are computed before the first write, since that takes memory.
    for (std::size_t i = 1; i < changes.size(); ++i) {
      secure_for_write(op, changes[i].target);
      if (!sharded(changes[i].operand)) const Pins computed(op, {reading(changes[i].operand)});
    }
    for (const Change& change : changes) write_plain(change, write);
  } else {
    update_sharded(common_owners(op, in_shards), meeting, changes, write);
  }
  for (std::size_t i = 0; i < operands.size(); ++i) pass_on_statistic(operands[i], targets[i]);
}

void pass_on_statistic(const Tensor& from, const Tensor& to) {
  const Followed* followed = from.defined() ? TensorAccess::impl(from)->statistic() : nullptr;
  if (followed != nullptr && !Invocation::replays()) {
    TensorAccess::impl(to)->note_statistic(followed->batches);
  }
}

void initialise(const char* op, const Tensor& tensor, const Recipe& recipe) {
  const Array& target = array_of(op, tensor);
  check_writable(op, target, {});
  Owners& owners = owners_of(target);
  if (sharded(target) && target.whole()) {
    if (!Invocation::admits_write(target)) return;
    Array values;
    owners.all_or_none(meeting_on(op, {&recipe, 1}).on(target), [&] {
      secure_for_write(op, target);
      const Range range = owners.range(target);
      values = Array::empty(op, range.size(), target.dtype(), target.device());
      generate(recipe, range.begin, values);
    });
    owners.commit([&] {
      assign(owners.local(target), values);
      owners.written(target);
    });
  } else if (target.whole() && source_of(*target.storage) != nullptr && !Invocation::any()) {
    defer(*target.storage, following(recipe));
  } else {
    const Tensor values =
        wrap(deferred(following(recipe), target.shape, target.dtype(), target.device()));
    update(Meeting(op), {&tensor, 1}, {&values, 1},
           [](const Array& out, const Array& operand) { assign(out, operand); });
  }
}

std::vector<Tensor> generate_like(const char* op, std::span<const Tensor> models,
                                  std::optional<DType> dtype, std::span<const Recipe> recipes) {
  Owners& owners =
      meet_on(meeting_on(op, recipes).with("dtype", dtype ? static_cast<int>(*dtype) : -1), models);
  std::vector<Tensor> made;
  owners.all_or_none(op, [&] {
    made = allocate_like(models, dtype);
    for (std::size_t i = 0; i < made.size(); ++i) {
      const Array& array = optional_array_of(made[i]);
      if (!array.defined()) continue;
      generate(recipes[i], owners_of(array).range(array).begin, owners.local(array));
    }
  });
  return made;
}

}  // namespace shardgrad::detail
