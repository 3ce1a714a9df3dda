#pragma once

#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/transport.h"
#include "shardgrad/sharding/stats.h"
#include "shardgrad/sharding/units/unit.h"

namespace shardgrad::detail {

/// A buffer the size of a whole unit, which counts against a budget and in the stats while it
/// lives. Destroying it first waits for the transfer that is using it.
class FullBuffer : Immovable {
 public:
  enum class Purpose : std::uint8_t { Gather, Gradient };

  FullBuffer(const Unit& unit, Purpose purpose, WorldStats& stats);
  ~FullBuffer();

  std::byte* data() const { return pins_[0]; }
  /// A run of its elements.
  Array part(Range range) const { return array_.sliced(0, range.begin, range.size()); }

  /// Takes the transfer that has begun on it.
  void start(std::unique_ptr<Transfer> transfer);
  /// Waits for the transfer, if there is one.
  void finish();

 private:
  void trace() const;

  Purpose purpose_;
  Array array_;
  Pins pins_;
  std::shared_ptr<Budget> budget_;
  WorldStats& stats_;
  std::size_t& total_;
  std::unique_ptr<Transfer> transfer_;
};

}  // namespace shardgrad::detail
