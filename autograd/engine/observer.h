#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "shardgrad/runtime/memory/storage.h"

namespace shardgrad::detail {

/// A node's lasting interest in a sharded storage. It ends when this is dropped, on any thread.
using Claim = std::shared_ptr<const void>;

/// What a backward pass will do with sharded storages. Tasks are its nodes, in the order it runs.
struct Schedule {
  struct Event {
    std::size_t task;
    const Storage* storage;
    /// Whether the node retraces a forward pass from its end, as a first derivative does. A
    /// second derivative retraces that, and so runs from the start.
    bool descending;
    /// Whether a region reads it, as it runs again. Such reads come in turn, within one task.
    bool replayed = false;
  };

  std::vector<Event> reads;          ///< Of saved tensors, and by regions.
  std::vector<Event> contributions;  ///< To a parameter's gradient, or to a sum.
};

/// Hears of the life of nodes that involve sharded storages. Their owners implement it.
class NodeObserver {
 public:
  /// The node of this sequence number saves the storage, or a view of it.
  virtual Claim saved(const Storage& storage, std::uint64_t sequence) = 0;
  /// Passes nest. The schedule may also list storages of other owners.
  virtual void pass_began(const Schedule& schedule) = 0;
  virtual void task_finished(std::size_t task) = 0;
  /// Also when an exception unwinds the pass.
  virtual void pass_ended() noexcept = 0;

 protected:
  ~NodeObserver() = default;
};

}  // namespace shardgrad::detail
