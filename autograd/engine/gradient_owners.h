#pragma once

#include "shardgrad/autograd/engine/observer.h"
#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/ranks/owners.h"
#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail {

/// Writes a full-size addend into `sum`: over what it holds if `fresh`, and else on top of it.
using Addend = FunctionRef<void(const Array& sum, bool fresh)>;

/// The owners of a sharded tensor, which also keep sums over ranks, such as its gradient.
class GradientOwners : public Owners {
 public:
  /// A number for a new layer, which is the same on ranks that build the same layers. No meeting.
  virtual std::int64_t number_layer() = 0;
  /// \name What collectives are made of. Every owner calls those that move anything, right after a
  /// meeting.
  /// @{
  virtual Device device() const = 0;
  virtual Communicator& hosts() = 0;
  /// How many meetings there have been, which is the same on every rank.
  virtual std::uint64_t meetings() const = 0;
  virtual void transfer(std::initializer_list<Collective> collectives) = 0;
  virtual void exchange(Team team, std::span<const Delivery> sends,
                        std::span<const Delivery> receives) = 0;
  /// @}

  /// Who hears of the nodes that involve their tensors.
  virtual NodeObserver& observer() = 0;

  /// Whether this thread may meet them, which it cannot once their World has ended.
  virtual bool can_meet() const = 0;
  /// Waits until every rank is reading or at a meeting, and all sums are complete. No meeting.
  virtual void settle() = 0;
  /// The gradient of a parameter as of the last meeting or `settle`; undefined if it has none.
  virtual Array gradient(const Array& parameter) = 0;
  /// A meeting after which the parameters have no gradients. Ones that are held keep their values.
  virtual void clear_gradients(std::span<const Array> parameters) = 0;
  /// Right after `clear_gradients`, makes this the rank's part of the parameter's gradient.
  virtual void set_gradient(const Array& parameter, const Array& piece) = 0;
  /// Tensors with no elements, which stand for these as models and at meetings. No meeting.
  virtual std::vector<Array> outlines(std::span<const Array> tensors) = 0;
  /// New tensors that are aligned with `models`, of which these are this rank's parts. Here and
  /// below, an undefined model gives an undefined tensor.
  virtual std::vector<Array> assemble(std::span<const Array> models,
                                      std::span<const Array> pieces) = 0;
  /// New sums, empty so far, that are aligned with `models`.
  virtual std::vector<Array> allocate_sums(std::span<const Array> models) = 0;
  /// Adds this rank's term to a mean over ranks: to `target` if that came from `allocate_sums`,
  /// and else to its gradient. Any one rank may do so, at any time.
  virtual void contribute(const Array& target, Addend addend) = 0;
  /// Makes a sum, after the meeting that completed it, an ordinary sharded tensor. Returns whether
  /// any rank contributed to it; if not, it has no elements and must be dropped.
  virtual bool close_sum(const Array& sum) = 0;
};

/// The owners of a sharded storage.
inline GradientOwners& gradient_owners_of(const Storage& storage) {
  return static_cast<GradientOwners&>(*storage.backing()->owners());
}
inline GradientOwners& gradient_owners_of(const Array& array) {
  return gradient_owners_of(*array.storage);
}

inline NodeObserver& observer_of(const Storage& storage) {
  return gradient_owners_of(storage).observer();
}

}  // namespace shardgrad::detail
