#pragma once

#include <map>
#include <mutex>
#include <set>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/sharding/units/unit.h"

namespace shardgrad::detail {

/// Every unit of a World. All ranks add and retire the same ones, at meetings.
///
/// A rank keeps a unit that its own program has dropped, since others may still gather it.
class Units {
 public:
  /// Whether a unit is still of use to this rank for some reason other than its tensors.
  using InUse = FunctionRef<bool(const Unit&)>;

  /// Gives the unit an id, and sets one aside for its gradients.
  void add(const std::shared_ptr<Unit>& unit);
  /// Null for a unit that has retired. The unit of another's gradients is made when first named.
  std::shared_ptr<Unit> find(UnitId id);
  std::shared_ptr<Unit> gradients_of(const Unit& unit);
  std::vector<std::shared_ptr<Unit>> all() const;

  /// Notes that the program has let go of one of the unit's tensors. Any thread may.
  void note_release(const Unit& unit);
  /// The units that were added, in order, of which this rank can reach neither the tensors nor
  /// their gradients. It looks only at those with a release, so a meeting need not look at all.
  std::vector<UnitId> dropped(InUse in_use);
  /// Removes and returns a unit that was added, and that of its gradients.
  std::vector<std::shared_ptr<Unit>> retire(UnitId id);
  void clear() { families_.clear(); }

 private:
  /// A unit and its gradients, which retire together.
  struct Family {
    std::shared_ptr<Unit> unit;
    UnitId gradients_id;
    std::shared_ptr<Unit> gradients;

    bool any(InUse test) const { return test(*unit) || (gradients && test(*gradients)); }
    void append_to(std::vector<std::shared_ptr<Unit>>& units) const;
  };

  const Family* family_of(UnitId id) const;

  std::map<UnitId, Family> families_;
  UnitId next_id_ = 0;
  std::mutex mutex_;
  std::set<UnitId> released_;  // guarded by the mutex
};

}  // namespace shardgrad::detail
