#pragma once

#include <map>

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

  /// For each unit that was added, in order, whether this rank can still reach it or its gradients.
  std::vector<std::uint8_t> held(InUse in_use) const;
  bool all_held(InUse in_use) const;
  /// Removes and returns the units that no rank holds.
  std::vector<std::shared_ptr<Unit>> retire(std::span<const std::uint8_t> held);

 private:
  /// A unit and its gradients, which retire together.
  struct Family {
    std::shared_ptr<Unit> unit;
    UnitId gradients_id;
    std::shared_ptr<Unit> gradients;

    bool held(InUse in_use) const;
    void append_to(std::vector<std::shared_ptr<Unit>>& units) const;
  };

  std::map<UnitId, Family> families_;
  UnitId next_id_ = 0;
};

}  // namespace shardgrad::detail
