#pragma once

#include <cstdint>
#include <memory>
#include <unordered_set>
#include <vector>

#include "shardgrad/autograd/engine/observer.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {

/// A storage that a function read, and did not make.
struct Dependency {
  std::weak_ptr<Storage> storage;
  Dims shape;
  std::uint64_t version;
  Claim claim;
};

/// Watches a function's first call.
class DependencyFinder final : public PinWatcher {
 public:
  explicit DependencyFinder(const Invocation& call) : call_(call) {}

  void pinning(std::string_view /*op*/, std::span<const Use> uses, Work /*work*/) override {
    for (const Use& use : uses) {
      const StoragePtr& storage = use.array->storage;
      if (!call_.outside(*storage)) continue;
      if (use.access == Access::Write) written_.insert(storage->serial());
      if (seen_.insert(storage->serial()).second) {
        found_.push_back({storage, use.array->shape, storage->version(), {}});
      }
      if (storage->sharded()) sharded_reads.push_back(storage);
    }
  }

  /// What a replay will depend on, which is not the present values of what the function writes.
  std::vector<Dependency> finish(const Transcript& transcript) {
    // A sharded tensor is written without a pin.
    for (const Overwritten& state : transcript.overwritten) {
      written_.insert(state.target.storage->serial());
    }
    std::erase_if(found_, [&](const Dependency& dependency) {
      const StoragePtr storage = dependency.storage.lock();
      return !storage || written_.contains(storage->serial());
    });
    return std::move(found_);
  }

  /// Each read of a sharded storage, in turn.
  std::vector<std::weak_ptr<Storage>> sharded_reads;

 private:
  const Invocation& call_;
  std::vector<Dependency> found_;
  std::unordered_set<std::uint64_t> seen_;
  std::unordered_set<std::uint64_t> written_;
};

}  // namespace shardgrad::detail
