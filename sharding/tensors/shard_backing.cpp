#include "shardgrad/sharding/tensors/shard_backing.h"

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shards.h"

namespace shardgrad::detail {

ShardBacking::~ShardBacking() { shards_->coordinator().units().note_release(*unit); }

void ShardBacking::hold(Access access) {
  if (access == Access::Write) fail("'{}' is sharded, so only a meeting can write it", name());
  shards_->coordinator().check_usable(unit.get());
  shards_->coordinator().gathering().hold(*unit, index);
  ++holds_;
}

std::byte* ShardBacking::acquire(Stream /*stream*/) {
  return pinned_.of(shards_->coordinator().gathering().acquire(*unit, index));
}

void ShardBacking::release() noexcept {
  if (--holds_ == 0) pinned_.reset();
  shards_->coordinator().gathering().release(*unit);
}

Owners* ShardBacking::owners() const { return shards_.get(); }

}  // namespace shardgrad::detail
