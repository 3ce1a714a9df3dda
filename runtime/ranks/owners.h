#pragma once

#include <memory>
#include <span>
#include <vector>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/runtime/ranks/meeting.h"
#include "shardgrad/runtime/ranks/team.h"

namespace shardgrad::detail {

/// Those who together hold a tensor's elements: the ranks of a World, or this process alone.
///
/// Optimizers, clipping and files work through this, so they have one code path. Unless it says
/// otherwise, a method takes whole tensors, and every owner calls it in step, right after a
/// meeting.
///
/// An operation takes effect on all owners or on none because it has this form:
///
///     owners.all_or_none(meeting, [&] { /* all that can fail; it changes nothing */ });
///     owners.commit([&] { /* kernels on `local` parts, then `written`; it allocates nothing */ });
class Owners : Immovable, public std::enable_shared_from_this<Owners> {
 public:
  virtual ~Owners() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }

  /// Waits for every owner, and throws on all of them if their meetings differ or one has failed.
  /// Returns whether any raised the flag. Afterwards nothing is in flight and sums are complete.
  virtual bool meet(const Meeting& meeting) { return meeting.flagged(); }
  /// Runs work that comes before a meeting. If it throws on this owner, the others throw from the
  /// next meeting that they come to, which may be one inside the work.
  void prepare(const Meeting& meeting, FunctionRef<void()> work);
  /// `prepare`, and then the meeting as it stands after the work. It throws on all owners or on
  /// none.
  bool all_or_none(const Meeting& meeting, FunctionRef<void()> work) {
    prepare(meeting, work);
    return meet(meeting);
  }
  void all_or_none(const char* kind, FunctionRef<void()> work) { all_or_none(Meeting(kind), work); }
  /// Runs the writes that the owners have agreed on. If those fail all the same, as when a device
  /// is lost, the owners' parts no longer fit together, and the job ends.
  virtual void commit(FunctionRef<void()> writes) { writes(); }

  /// Whether every owner gives the same number.
  virtual bool agree(std::uint64_t /*value*/) { return true; }
  /// The sum over the owners of a plain array, with the same bits on each.
  virtual Array sum(const Array& values) { return values; }

  /// A number that names the storage on every owner. Any one owner may ask.
  virtual std::uint64_t identity(const Storage& /*storage*/) const { return 0; }
  /// A number that it shares with the storages that are gathered with it. Any one owner may ask.
  virtual std::uint64_t unit_of(const Storage& /*storage*/) const { return 0; }
  /// Which elements this owner has. Any one owner may ask.
  virtual Range range(const Array& array) const { return {0, array.size()}; }
  /// Which of the owners with those same elements this one is. Any one owner may ask.
  virtual Replica replica(const Array& /*array*/) const { return {}; }
  /// Whether both are split in the same way on every owner. Any one owner may ask.
  virtual bool aligned(const Array& /*a*/, const Array& /*b*/) const { return true; }
  /// This owner's elements. If the tensor is sharded they are flat, and may be `Offloaded`.
  virtual Array local(const Array& array) { return array; }
  /// Uninitialised room for this owner's part of an array like that one, which is offloaded if its
  /// own is. Any one owner may ask.
  virtual Array allocate_part(const Array& model, DType dtype);

  /// Ends a write to the local part: older copies and graphs that saved them are now stale.
  virtual void written(const Array& /*array*/) {}
  /// New uninitialised arrays that are aligned with `models`, of `dtype` or else of theirs.
  virtual std::vector<Array> allocate_like(std::span<const Array> models,
                                           std::optional<DType> dtype);

 private:
  /// Tells the other owners of the exception that is being handled, unless they have thrown it too.
  virtual void abandon(const Meeting& /*failed*/) {}
};

/// Whoever holds the array's storage.
Owners& owners_of(const Array& array);

/// The owner of everything that is not sharded.
Owners& sole_owner();

}  // namespace shardgrad::detail
