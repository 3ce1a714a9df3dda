#pragma once

#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/transport.h"
#include "shardgrad/sharding/stats.h"
#include "shardgrad/sharding/units/unit.h"

namespace shardgrad::detail {

/// A buffer the size of a whole unit, which counts against a budget and in the stats while it
/// lives. Destroying it first waits for the transfer that is using it.
///
/// It is *hollow* if no other rank has a part in it, and the unit is not offloaded. A hollow gather
/// is then the pieces themselves, and a hollow gradient has an array for each member, which can
/// become that member's piece.
class FullBuffer : Immovable {
 public:
  enum class Purpose : std::uint8_t { Gather, Gradient };

  FullBuffer(const Unit& unit, Purpose purpose, WorldStats& stats);
  ~FullBuffer();

  static bool would_be_hollow(const Unit& unit, Purpose purpose);
  bool hollow() const { return !array_.defined(); }
  /// Null if it is hollow.
  std::byte* data() const { return pins_[0]; }
  /// A gathered member.
  Array gathered(const Unit& unit, std::size_t member) const;
  /// A member's gradient, which is allocated if need be, and this rank's own part of it.
  Array gradient(const Unit& unit, std::size_t member);
  Array own_gradient(const Unit& unit, std::size_t member);
  /// A run of its elements, if it is not hollow.
  Array part(Range range) const { return array_.sliced(0, range.begin, range.size()); }

  /// Takes a transfer that has begun on it, or null.
  void start(std::unique_ptr<Transfer> transfer);
  /// Waits for its transfers.
  void finish();

 private:
  void trace() const;

  Purpose purpose_;
  std::size_t bytes_;
  Array array_;
  std::vector<Array> members_;  // of a hollow gradient
  Pins pins_;
  std::shared_ptr<Budget> budget_;
  WorldStats& stats_;
  std::size_t& total_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

}  // namespace shardgrad::detail
