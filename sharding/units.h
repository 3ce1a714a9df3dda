#pragma once

#include <map>

#include "shardgrad/sharding/unit.h"

namespace shardgrad::detail {

/// Every unit of a World. All ranks add and retire the same ones, at meetings.
///
/// A rank keeps a unit that its own program has dropped, since others may still gather it.
class Units {
 public:
  /// A unit with no pieces, laid out like `model`. It has no id until it is added.
  static std::shared_ptr<Unit> like(const Unit& model, DType dtype);

  void add(const std::shared_ptr<Unit>& unit);
  /// Null for a unit that has retired. The unit of another's gradients is made when first named.
  std::shared_ptr<Unit> find(UnitId id);
  std::shared_ptr<Unit> gradients_of(const Unit& unit) { return find(unit.id + 1); }

  /// For each unit in order, whether this rank's program can still reach it or its gradients.
  std::vector<std::uint8_t> held() const;
  bool all_held() const;
  /// Removes and returns the units that no rank holds.
  std::vector<std::shared_ptr<Unit>> retire(std::span<const std::uint8_t> held);

  const std::map<UnitId, std::shared_ptr<Unit>>& all() const { return units_; }

 private:
  bool holds(const Unit& unit) const;

  std::map<UnitId, std::shared_ptr<Unit>> units_;
  UnitId next_id_ = 0;
};

}  // namespace shardgrad::detail
