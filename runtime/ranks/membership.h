#pragma once

#include <atomic>
#include <string_view>
#include <thread>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// This process's place in one World, for as long as that lives. Worlds may end in any order.
class Membership : Immovable {
 public:
  Membership(int rank, int size);
  ~Membership();

  /// Whether any World lives.
  static bool any();
  /// Whether one of several ranks does.
  static bool among_others();
  /// Whether one has sharded a tensor.
  static bool shards_anything();
  /// Whether the process is rank 0 in all that do.
  static bool leads();
  /// Whether another thread than this made one.
  static bool on_another_thread();

  std::atomic<bool> has_sharded = false;

 private:
  int rank_;
  int size_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// Throws, since `op` would train an unsharded tensor, if a World of several ranks lives and this
/// thread holds no `PerRank`.
void refuse_unsharded_step(const char* op, std::string_view tensor);

}  // namespace shardgrad::detail
