#pragma once

#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/sharding/units/unit.h"

namespace shardgrad::detail {

class Shards;

/// Makes a storage one member of a unit.
class ShardBacking final : public Backing {
 public:
  ShardBacking(std::shared_ptr<Shards> shards, std::shared_ptr<Unit> home, std::size_t place)
      : unit(std::move(home)), index(place), shards_(std::move(shards)) {}
  ~ShardBacking() override;

  /// The backing of a sharded storage.
  static ShardBacking& of(const Storage& storage) {
    return static_cast<ShardBacking&>(*storage.backing());
  }
  static ShardBacking& of(const Array& array) { return of(*array.storage); }

  Member& member() const { return unit->members[index]; }

  void hold(Access access) override;
  std::byte* acquire(Stream stream) override;
  void release() noexcept override;
  Owners* owners() const override;
  std::string name() const override { return member().name; }

  std::shared_ptr<Unit> unit;
  const std::size_t index;

 private:
  std::shared_ptr<Shards> shards_;
  int holds_ = 0;
  PinnedArray pinned_;
};

}  // namespace shardgrad::detail
