#pragma once

#include <thread>

#include "shardgrad/runtime/communicator.h"
#include "shardgrad/sharding/order.h"
#include "shardgrad/sharding/residency.h"
#include "shardgrad/sharding/sums.h"
#include "shardgrad/sharding/trace_file.h"
#include "shardgrad/sharding/units.h"

namespace shardgrad::detail {

class Coordinator;

/// Makes a storage one slot of a unit.
class ShardBacking final : public Backing {
 public:
  ShardBacking(std::shared_ptr<Coordinator> coordinator, std::shared_ptr<Unit> home,
               std::size_t index)
      : unit(std::move(home)), slot(index), coordinator_(std::move(coordinator)) {}

  /// The backing of a sharded storage.
  static ShardBacking& of(const Storage& storage) {
    return static_cast<ShardBacking&>(*storage.backing());
  }

  void hold(Access access) override;
  std::byte* acquire(Stream stream) override;
  void release() noexcept override;
  Owners* owners() const override;
  std::string name() const override { return unit->slots[slot].name; }

  std::shared_ptr<Unit> unit;
  const std::size_t slot;

 private:
  std::shared_ptr<Coordinator> coordinator_;
};

/// One rank's side of a World. Sharded storages keep it alive, so that after the shutdown it can
/// tell them why they have no bytes.
///
/// Its decisions follow program order alone, and every round blocks. Only the transfers that a
/// round starts go on in the background.
class Coordinator final : public ShardOwners, public NodeObserver {
 public:
  /// Writes a trace to `trace_path` at the shutdown, unless that is empty.
  Coordinator(std::unique_ptr<Communicator> ranks, Device device, const std::string& trace_path);

  Communicator& ranks() const { return *ranks_; }
  Device device() const { return device_; }
  WorldStats stats() const;
  void reset_stats();
  bool on_own_thread() const { return std::this_thread::get_id() == thread_; }
  /// Throws on another thread, or after the shutdown.
  void check_usable(const Unit* unit = nullptr) const;

  // meetings.cpp
  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool meet(const Meeting& meeting) override { return attend(meeting, 0); }
  void settle() override;
  /// How many meetings there have been, which is the same on every rank.
  std::uint64_t meetings() const { return meetings_; }
  /// Serves the others until they have all come to a meeting, and frees every shard. Returns what
  /// went wrong if theirs was not the shutdown.
  std::optional<std::string> shut_down(const char* how) noexcept;
  /// Ends all use of MPI.
  void disconnect() noexcept { ranks_.reset(); }

  // pinning.cpp
  void hold(Unit& unit);
  std::byte* acquire(Unit& unit);
  void release(Unit& unit) noexcept;
  Claim saved(const Storage& storage, std::uint64_t sequence) override;
  void pass_began(const Schedule& schedule) override;
  void step_finished(std::size_t step) override;
  void pass_ended() noexcept override;

  // gradients.cpp
  Array gradient(const Array& parameter) override;
  void clear_gradients(std::span<const Array> parameters) override;
  void set_gradients(std::span<const Array> parameters, std::span<const Array> pieces) override;
  void contribute(const Array& target, Addend addend) override;
  bool close_sum(const Array& sum) override;

  // pieces.cpp
  std::uint64_t identity(const Storage& storage) const override;
  Range range(const Array& array) const override;
  bool aligned(const Array& a, const Array& b) const override;
  Array local(const Array& array) override;
  void written(const Array& array) override;
  std::vector<Array> allocate_like(std::span<const Array> models,
                                   std::optional<DType> dtype) override;
  std::vector<Array> allocate_sums(std::span<const Array> models) override;
  /// Adds a unit that every rank has just made at a meeting.
  void add(const std::shared_ptr<Unit>& unit);
  /// Makes `storage` stand for a slot.
  void bind(const StoragePtr& storage, const std::shared_ptr<Unit>& unit, std::size_t slot);

  // collectives.cpp
  Array sum(const Array& values) override { return sum(Meeting("sum"), values).first; }
  /// The sum, as float32 for bfloat16, and whether any rank raised the meeting's flag.
  std::pair<Array, bool> sum(Meeting meeting, const Array& values);
  /// [ranks, elements] of every rank's values, and that flag.
  std::pair<Array, bool> gather_rows(Meeting meeting, const Array& values);

 private:
  class Progress final : public PinWatcher {
   public:
    explicit Progress(Transport& transport) : transport_(transport) {}
    void pinning(std::span<const Use> /*uses*/) override { transport_.advance(); }

   private:
    Transport& transport_;
  };
  struct Grant;
  struct Copies;

  // exchange.cpp
  /// One round, and the transfers that it grants. Whatever is due rides along with the demand.
  Demand round(Demand mine, FunctionRef<std::string()> waiting_for);
  void secure(const Demand& mine, const Demand& merged, Grant& grant);
  void run(const Demand& mine, Grant& grant);
  Demand working() const;

  bool attend(const Meeting& meeting, std::uint64_t flags);
  Demand wait_for_all(Demand mine, FunctionRef<std::string()> waiting_for);
  void retire();
  void close(std::string reason) noexcept;

  void demand_gather(const Unit& unit, Key key);
  void prefetch();
  std::shared_ptr<Unit> sums_for(const Storage& target);
  void make_gradient_room(const Budgets& budgets, std::size_t bytes);
  Array storage_for(const std::shared_ptr<Unit>& unit, std::size_t slot, const Dims& shape);
  Copies plan_copies(std::span<const Array> models, FunctionRef<DType(DType)> dtype);

  std::unique_ptr<Communicator> ranks_;
  int rank_;
  int size_;
  Device device_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::unique_ptr<TraceFile> trace_;
  std::unique_ptr<Transport> transport_;
  std::optional<Progress> progress_;
  std::optional<std::string> closed_;

  WorldStats stats_;
  Units units_;
  Order order_;
  std::list<PassPlan> passes_;
  Residency residency_{stats_, passes_};
  Sums sums_{stats_, rank_, size_};

  std::uint64_t meetings_ = 0;
  std::uint64_t clock_ = 0;
  int holds_ = 0;
  int awaited_ = 0;  // holds that have not been acquired yet
  int gradient_holds_ = 0;
  const Unit* last_pinned_ = nullptr;
  bool moved_on_ = false;  // whether the op being pinned starts on another unit
  std::vector<std::shared_ptr<Budgets>> exceeded_;  // by the gradients of the running step
};

}  // namespace shardgrad::detail
