#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardgrad/autograd/observer.h"
#include "shardgrad/runtime/pins.h"
#include "shardgrad/runtime/transport.h"
#include "shardgrad/sharding/layout.h"
#include "shardgrad/sharding/rounds.h"
#include "shardgrad/sharding/stats.h"

namespace shardgrad::detail {

struct Unit;

/// A limit on one kind of full-size buffer, and what counts against it.
struct Budget {
  std::size_t limit = 0;
  std::size_t used = 0;

  bool fits(std::size_t more) const { return used <= limit && more <= limit - used; }
};

/// The budgets of one call of `shard`.
struct Budgets {
  Budget gathers;
  Budget gradients;
};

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

  void start(std::unique_ptr<Transfer> transfer) { transfer_ = std::move(transfer); }
  /// Waits for the transfer, if there is one.
  void finish();

 private:
  void trace() const;

  Purpose purpose_;
  Array array_;
  Pins pins_;
  std::shared_ptr<Budget> budget_;
  std::size_t& total_;
  std::unique_ptr<Transfer> transfer_;
};

/// One tensor's place in a unit.
struct Slot {
  std::string name;
  /// This rank's elements. Undefined where the unit has no such tensor, as for an absent gradient.
  Array piece;
  /// The storage through which this rank's program sees the tensor, while it has one.
  std::weak_ptr<Storage> storage;
};

/// Tensors that are gathered together, or whose gradients are reduced together.
struct Unit {
  UnitId id = 0;
  /// While it takes terms of sums over ranks: the unit whose gradients they are.
  std::optional<UnitId> origin;
  DType dtype = DType::Float32;
  Device device;
  std::shared_ptr<const Layout> layout;
  std::shared_ptr<Budgets> budgets;
  std::vector<Slot> slots;

  /// A unit's gradients have the next id. Unlike other units they change between meetings.
  bool holds_gradients() const { return id % 2 == 1; }
  std::size_t bytes() const { return layout->size() * element_size(dtype); }
  /// Where a rank's piece of a slot lies in a full buffer.
  Range piece_place(std::size_t slot, int rank) const;
  /// How errors name it.
  std::string describe() const;
  /// Puts an event on the timeline, if there is one.
  void trace(const char* event, const char* cause) const;

  // The gathered copy; see residency.h.
  std::unique_ptr<FullBuffer> gathered;
  int pins = 0;
  Claim claims = std::make_shared<char>();
  std::uint64_t last_claim = 0;
  std::uint64_t last_use = 0;
  bool claimed() const { return claims.use_count() > 1; }

  // This rank's terms that are not yet reduced; see sums.h.
  std::unique_ptr<FullBuffer> terms;
  std::vector<bool> touched;
  int open_passes = 0;  ///< The backward passes that have more to add.
  bool adding = false;  ///< Whether a kernel is writing to `terms` now.
};

}  // namespace shardgrad::detail
