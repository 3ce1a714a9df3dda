#pragma once

#include <memory>
#include <span>
#include <vector>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/runtime/ranks/meeting.h"

namespace shardgrad::detail {

/// Those who together hold a tensor's elements: the ranks of a World, or this process alone.
///
/// Optimizers, clipping and files work through this, so they have one code path. An update is a
/// `meet`, then kernels on `local` parts, then `written`. Unless it says otherwise, a method
/// takes whole tensors, and every owner calls it in step, right after a meeting.
class Owners : Immovable, public std::enable_shared_from_this<Owners> {
 public:
  virtual ~Owners() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }

  /// Waits for every owner, and throws on all of them if their meetings differ or one has failed.
  /// Returns whether any raised the flag. Afterwards nothing is in flight and sums are complete.
  virtual bool meet(const Meeting& meeting);
  /// Runs `work`, which may throw on some owners only, and then throws on all or on none.
  bool all_or_none(Meeting meeting, FunctionRef<void()> work);
  void all_or_none(const char* kind, FunctionRef<void()> work) { all_or_none(Meeting(kind), work); }
  /// The sum over the owners of a plain array, with the same bits on each.
  virtual Array sum(const Array& values) { return values; }

  /// A number that names the storage on every owner. Any one owner may ask.
  virtual std::uint64_t identity(const Storage& /*storage*/) const { return 0; }
  /// Which elements this owner has. Any one owner may ask.
  virtual Range range(const Array& array) const { return {0, array.size()}; }
  /// Whether both are split in the same way on every owner. Any one owner may ask.
  virtual bool aligned(const Array& /*a*/, const Array& /*b*/) const { return true; }
  /// This owner's elements, as a plain array: flat if the tensor is sharded.
  virtual Array local(const Array& array) { return array; }
  /// Ends a write to the local part: older copies and graphs that saved them are now stale.
  virtual void written(const Array& /*array*/) {}
  /// New uninitialised arrays that are aligned with `models`, of `dtype` or else of theirs.
  virtual std::vector<Array> allocate_like(std::span<const Array> models,
                                           std::optional<DType> dtype);
};

/// Whoever holds the array's storage.
Owners& owners_of(const Array& array);

/// The owner of everything that is not sharded.
Owners& sole_owner();

}  // namespace shardgrad::detail
