#pragma once

#include <optional>
#include <set>
#include <span>

#include "shardgrad/autograd/engine/node.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/kernels/portable/philox.h"
#include "shardgrad/runtime/language/function_ref.h"

/// Calling a function again, so that it computes what it did before and changes nothing twice.
namespace shardgrad::detail {

/// What a collective gave this rank, and whether any rank raised its meeting's flag.
using Received = std::pair<Array, bool>;

/// Part of a tensor as it was before a write. A sharded one has no `values`.
struct Overwritten {
  Array target;
  Array values;
  std::uint64_t version;
};

/// What a function took from outside itself in its first call, and what it did there.
struct Transcript {
  /// The thread's modes, of which the first may change how gradients are rounded.
  bool detects_anomalies = this_thread.detects_anomalies;
  bool per_rank = this_thread.per_rank;
  std::uint64_t paused_level = this_thread.paused_level;
  std::shared_ptr<const Level> level =
      this_thread.level != nullptr ? this_thread.level->shared_from_this() : nullptr;
  std::vector<RandomKey> keys;
  std::vector<Received> received;
  std::vector<Overwritten> overwritten;
  /// Such as the fingerprint of each write to the host's memory.
  std::vector<std::uint64_t> numbers;
  /// The leaves whose gradients it changed.
  std::set<std::weak_ptr<TensorImpl>, std::owner_less<>> leaves;
};

/// One call of a function, on this thread, for as long as this lives. Invocations nest.
///
/// A first call fills a transcript, and a replay follows it. The replay gets the same random
/// numbers, and the same results from `receive` without meeting anyone. It finds the tensors that
/// it writes as the first call found them, and its writes are undone when it ends.
class Invocation final : public GraphWatcher {
 public:
  enum class Kind : std::uint8_t { First, Replay };
  using NodeHook = FunctionRef<void(const std::shared_ptr<Node>&)>;

  /// `on_node` gets each node that is recorded, in inner invocations too, and must outlive this.
  Invocation(Kind kind, Transcript& transcript, NodeHook on_node);
  ~Invocation() override;

  /// Whether the storage was there before the invocation began.
  bool outside(const Storage& storage) const { return storage.serial() < first_storage_; }

  /// \name What the rest of the library does through whatever invocations are open
  /// @{
  /// Whether there are any.
  static bool any();
  /// Whether any is a replay.
  static bool replays();

  static RandomKey draw(FunctionRef<RandomKey()> next);
  static Received receive(FunctionRef<Received()> collective);
  /// A number, or in a replay the one that the first call had here.
  static std::uint64_t remember(std::uint64_t number);
  /// Makes an in-place write to a plain tensor.
  static void write(const Array& target, FunctionRef<void()> kernel);
  /// Whether to make one to a sharded tensor. That could not be undone, so a replay skips it.
  static bool admits_write(const Array& target);
  /// For a change that can be neither undone nor skipped: throws unless a replay would make it to a
  /// tensor of its own.
  static void require_inside(const char* op, std::span<const Tensor> targets);
  /// @}

 private:
  template <class T>
  using Log = std::vector<T> Transcript::*;

  /// The next entry of the innermost log that has one, or else a new one, which first calls log.
  template <class T>
  static T next_of(Invocation* run, Log<T> log, std::size_t Invocation::*read,
                   FunctionRef<T()> make);
  static void note_write(const Array& target);
  void node_made(const std::shared_ptr<Node>& node) override;
  bool admits_gradient(const std::shared_ptr<TensorImpl>& leaf) override;

  Kind kind_;
  Transcript& transcript_;
  NodeHook on_node_;
  Scoped<bool> detects_anomalies_{this_thread.detects_anomalies, transcript_.detects_anomalies};
  Scoped<bool> per_rank_{this_thread.per_rank, transcript_.per_rank};
  Scoped<std::uint64_t> paused_level_{this_thread.paused_level, transcript_.paused_level};
  OpenLevel level_{transcript_.level};
  std::uint64_t first_storage_ = Storage::next_serial();
  Invocation* outer_;
  std::size_t keys_read_ = 0;
  std::size_t received_read_ = 0;
  std::size_t numbers_read_ = 0;
  std::vector<Overwritten> to_undo_;
};

}  // namespace shardgrad::detail
