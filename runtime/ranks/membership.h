#pragma once

#include <atomic>
#include <thread>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// This process's place in one World, for as long as that lives. Worlds may end in any order.
class Membership : Immovable {
 public:
  Membership(int rank, int size);
  ~Membership();

  void note_sharding() { shards_ = true; }

  /// Whether any World lives.
  static bool any();
  /// Whether one of several ranks does.
  static bool among_others();
  /// Whether anything was sharded in one.
  static bool shards_anything();
  /// Whether the process is rank 0 in all that do.
  static bool leads();
  /// Whether another thread than this made one.
  static bool on_another_thread();

 private:
  int rank_;
  int size_;
  std::atomic<bool> shards_ = false;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace shardgrad::detail
