#pragma once

#include <list>
#include <set>

#include "shardgrad/autograd/engine/observer.h"
#include "shardgrad/sharding/policy/pass_plan.h"
#include "shardgrad/sharding/units/full_buffer.h"

namespace shardgrad::detail {

/// The gathered copies of units on this rank, and their pins and claims. It talks to no other rank.
///
/// A pinned unit stays, even over budget. The rest stay while they fit, and go in the order of
/// policy/eviction.h. A write outdates one member, and the copy goes on serving the others.
class Residency : Immovable {
 public:
  Residency(WorldStats& stats, const Passes& passes) : stats_(stats), passes_(passes) {}

  /// Drops the unit's copy if the member is outdated in it.
  void pin(const Unit& unit, std::size_t member);
  /// Evicts whatever the pin had kept over budget.
  void unpin(const Unit& unit) noexcept;
  bool pinned(UnitId unit) const;
  /// Notes a use of the unit, and returns its copy, or null.
  FullBuffer* use(const Unit& unit);
  bool gathered(const Unit& unit) const;
  /// Whether it has a copy in which no member is outdated.
  bool up_to_date(const Unit& unit) const;
  /// For the node of this sequence number.
  Claim claim(const Unit& unit, std::uint64_t sequence);
  std::size_t claimed_units() const;

  void admit(const Unit& unit, std::unique_ptr<FullBuffer> copy);
  /// Drops the unit's copy, if it has one.
  void drop(const Unit& unit);
  /// The same for a unit that retires.
  void forget(const Unit& unit);
  /// Notes that a member was written. The copy goes when all are outdated.
  void outdate(const Unit& unit, std::size_t member);
  /// Drops every copy that is neither pinned nor claimed, unless its unit is frozen.
  void drop_idle();
  /// Drops every copy that is not pinned, since some rank has run out of memory.
  void drop_unpinned();
  /// Waits for every gather.
  void finish_gathers();

  /// Notes which units a forward pass will likely use next, so that they are evicted last.
  void expect(std::vector<UnitId> units) noexcept { expected_ = std::move(units); }
  /// Evicts until `bytes` more fit the budget, or only pinned units are left.
  void make_room(const Budgets& budgets, std::size_t bytes);
  /// Whether `make_room` would succeed.
  bool could_fit(const Budgets& budgets, std::size_t bytes) const;

 private:
  struct Tenant {
    const Unit* unit = nullptr;
    std::unique_ptr<FullBuffer> copy;
    std::list<Tenant*>::iterator place;  // among those with a copy
    std::set<std::size_t> outdated;
    int pins = 0;
    Claim claims = std::make_shared<char>();
    std::uint64_t last_claim = 0;
    std::uint64_t last_use = 0;

    bool claimed() const { return claims.use_count() > 1; }
  };

  const Tenant* find(UnitId unit) const;
  std::optional<std::size_t> reads_before(UnitId unit) const;
  void drop_if(FunctionRef<bool(const Tenant&)> goes);

  WorldStats& stats_;
  const Passes& passes_;
  std::unordered_map<UnitId, Tenant> tenants_;
  std::list<Tenant*> gathered_;  // the oldest first
  std::size_t unfinished_ = 0;   // at most this many of the last may be under way
  std::uint64_t clock_ = 0;
  std::vector<UnitId> expected_;
};

}  // namespace shardgrad::detail
