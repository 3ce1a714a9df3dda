#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "shardgrad/runtime/array.h"
#include "shardgrad/runtime/digest.h"
#include "shardgrad/runtime/function_ref.h"

namespace shardgrad::detail {

/// An operation that needs every rank. Ranks go on only if theirs are the same in every part.
class Meeting {
 public:
  explicit Meeting(const char* kind) : kind_(kind) { digest_.add(kind); }

  /// Adds a tensor that the operation works on. It must outlive the meeting.
  Meeting& on(const Array& array);
  /// Adds a scalar argument.
  Meeting& with(const char* name, double value);
  /// Adds something bulky, which a mismatch shows only as a checksum.
  Meeting& with(const char* name, const Digest& digest);
  /// Attends as failed, so that every rank throws `cause`.
  Meeting& failed(const std::exception& cause);
  /// Raises a flag that is no part of the identity. Every rank learns whether any raised it.
  Meeting& flag(bool raised);

  const char* kind() const { return kind_; }
  std::uint64_t identity() const { return digest_.value(); }
  const std::string& failure() const { return failure_; }
  bool out_of_memory() const { return out_of_memory_; }
  bool flagged() const { return flagged_; }
  /// Such as "optimizer step on 'fc1.weight' and 5 more, lr = 0.001".
  std::string describe() const;

 private:
  struct Argument {
    const char* name;
    double value;
    bool checksum;
  };

  const char* kind_;
  Digest digest_;
  Digest tensors_digest_;
  const Array* first_ = nullptr;
  const Array* last_ = nullptr;
  std::size_t tensors_ = 0;
  std::vector<Argument> arguments_;
  std::string failure_;
  bool out_of_memory_ = false;
  bool flagged_ = false;
};

/// Writes a full-size addend into `sum`: over what it holds if `fresh`, and else on top of it.
using Addend = FunctionRef<void(const Array& sum, bool fresh)>;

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
  bool together(Meeting meeting, FunctionRef<void()> work);
  void together(const char* kind, FunctionRef<void()> work) { together(Meeting(kind), work); }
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

/// The owners of a sharded tensor, which also keep sums over ranks, such as its gradient.
class ShardOwners : public Owners {
 public:
  /// Waits until every rank is reading or at a meeting, and all sums are complete. No meeting.
  virtual void settle() = 0;
  /// The gradient of a parameter as of the last meeting or `settle`; undefined if it has none.
  virtual Array gradient(const Array& parameter) = 0;
  /// A meeting after which the parameters have no gradients. Ones that are held keep their values.
  virtual void clear_gradients(std::span<const Array> parameters) = 0;

  /// Right after `clear_gradients`, makes these this rank's parts of the parameters' gradients.
  virtual void set_gradients(std::span<const Array> parameters, std::span<const Array> pieces) = 0;
  /// New sums, empty so far, that are aligned with `models`.
  virtual std::vector<Array> allocate_sums(std::span<const Array> models) = 0;
  /// Adds this rank's term to a mean over ranks: to `target` if that came from `allocate_sums`,
  /// and else to its gradient. Any one rank may do so, at any time.
  virtual void contribute(const Array& target, Addend addend) = 0;
  /// Makes a sum, after the meeting that completed it, an ordinary sharded tensor. Returns whether
  /// any rank contributed to it; if not, it has no elements and must be dropped.
  virtual bool close_sum(const Array& sum) = 0;
};

/// Whoever holds the array's storage.
Owners& owners_of(const Array& array);

/// The owners of a sharded array.
inline ShardOwners& shard_owners_of(const Array& array) {
  return static_cast<ShardOwners&>(owners_of(array));
}

/// The owner of everything that is not sharded.
Owners& sole_owner();

}  // namespace shardgrad::detail
