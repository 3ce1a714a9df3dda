#pragma once

#include "shardgrad/sharding/policy/prefetch_trigger.h"
#include "shardgrad/sharding/protocol/meetings.h"

namespace shardgrad::detail {

/// Gets ops the units that they pin: on demand, and ahead of it.
class Gathering : Immovable {
 public:
  Gathering(Rounds& rounds, Meetings& meetings, Units& units, Order& order, Passes& passes,
            Residency& residency)
      : rounds_(rounds),
        meetings_(meetings),
        units_(units),
        order_(order),
        passes_(passes),
        residency_(residency) {}

  /// \name The steps of a pin, as in `Backing`
  /// @{
  void hold(const Unit& unit, std::size_t member);
  Array acquire(const Unit& unit, std::size_t member);
  void release(const Unit& unit) noexcept;
  /// @}

  /// The program starts on something else: a meeting has ended, or a pass has begun or ended.
  void restart() noexcept;

 private:
  /// A unit that the program will likely use soon, and this rank's standing then.
  struct Expected {
    std::shared_ptr<Unit> unit;
    Standing standing;
  };

  void ask_for(const Unit& unit);
  std::vector<Expected> look_ahead();
  std::vector<Expected> to_prefetch();
  void prefetch();

  Rounds& rounds_;
  Meetings& meetings_;
  Units& units_;
  Order& order_;
  Passes& passes_;
  Residency& residency_;
  PrefetchTrigger trigger_;
};

}  // namespace shardgrad::detail
