#pragma once

#include <exception>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/sharding/protocol/coordinator.h"

namespace shardgrad::detail {

/// A World as the lower layers see it: the owners of sharded tensors. It turns what they ask about
/// a tensor into work on its unit.
///
/// Sharded storages keep it alive, so that after the shutdown it can tell them why they have no
/// bytes.
class Shards final : public GradientOwners {
 public:
  Shards(std::unique_ptr<Communicator> ranks, Device device, const std::string& trace_path)
      : rank_(ranks->rank()),
        size_(ranks->size()),
        coordinator_(std::move(ranks), device, trace_path) {}

  Coordinator& coordinator() { return coordinator_; }

  /// Makes `storage` stand for a member of a unit.
  void bind(const StoragePtr& storage, const std::shared_ptr<Unit>& unit, std::size_t member);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool meet(const Meeting& meeting) override;
  void commit(FunctionRef<void()> writes) override;
  bool agree(std::uint64_t value) override;
  Array sum(const Array& values) override;  // in collectives.cpp
  std::uint64_t identity(const Storage& storage) const override;
  std::uint64_t unit_of(const Storage& storage) const override;
  Range range(const Array& array) const override;
  Replica replica(const Array& array) const override;
  bool aligned(const Array& a, const Array& b) const override;
  Array local(const Array& array) override;
  Array allocate_part(const Array& model, DType dtype) override;
  void written(const Array& array) override;
  std::vector<Array> allocate_like(std::span<const Array> models,
                                   std::optional<DType> dtype) override;

  std::int64_t number_layer() override { return ++layers_; }
  Device device() const override { return coordinator_.everyone().device; }
  Communicator& hosts() override { return coordinator_.ranks(); }
  std::uint64_t meetings() const override { return coordinator_.meetings(); }
  void transfer(std::initializer_list<Collective> collectives) override {
    coordinator_.transfer(collectives);
  }
  void exchange(Team team, std::span<const Delivery> sends,
                std::span<const Delivery> receives) override {
    coordinator_.exchange(team, sends, receives);
  }
  NodeObserver& observer() override { return coordinator_; }
  bool can_meet() const override { return coordinator_.usable(); }

  void settle() override { coordinator_.settle(); }
  Array gradient(const Array& parameter) override;
  void clear_gradients(std::span<const Array> parameters) override;
  void set_gradient(const Array& parameter, const Array& piece) override;
  std::vector<Array> outlines(std::span<const Array> tensors) override;
  std::vector<Array> assemble(std::span<const Array> models,
                              std::span<const Array> pieces) override;
  std::vector<Array> allocate_sums(std::span<const Array> models) override;
  void contribute(const Array& target, Addend addend) override;
  bool close_sum(const Array& sum) override;

 private:
  struct Copies;

  void abandon(const Meeting& failed) override;
  Array tensor_of(const std::shared_ptr<Unit>& unit, std::size_t member, const Dims& shape);
  Copies plan_copies(std::span<const Array> models, FunctionRef<DType(std::size_t)> dtype);
  std::shared_ptr<Unit> gradients_of(const Array& parameter);

  int rank_;
  int size_;
  Coordinator coordinator_;
  std::atomic<std::int64_t> layers_ = 0;
  /// The last exception that every rank has thrown, or has been told of.
  std::exception_ptr shared_failure_;
};

}  // namespace shardgrad::detail
