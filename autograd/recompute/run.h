#pragma once

#include <optional>
#include <set>
#include <span>

#include "shardgrad/autograd/anomaly.h"
#include "shardgrad/autograd/engine/node.h"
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

/// What a function took from outside itself in its first run, and what it did there.
struct Transcript {
  /// That mode may change how gradients are rounded.
  bool detects_anomalies = false;
  std::vector<RandomKey> keys;
  std::vector<Received> received;
  std::vector<Overwritten> overwritten;
  /// The fingerprint of each write to the host's memory.
  std::vector<std::uint64_t> host_writes;
  /// The leaves whose gradients it changed.
  std::set<std::weak_ptr<TensorImpl>, std::owner_less<>> leaves;
};

/// One call of a function, on this thread, for as long as this lives. Runs nest.
///
/// A first run fills a transcript, and a replay follows it. The replay gets the same random
/// numbers, and the same results from collectives without meeting anyone. It finds the tensors that
/// it writes as the first run found them, and its writes are undone when it ends.
class Run : Immovable {
 public:
  enum class Kind : std::uint8_t { First, Replay };
  using NodeHook = FunctionRef<void(const std::shared_ptr<Node>&)>;

  /// `on_node` gets each node that is recorded, in inner runs too, and must outlive this.
  Run(Kind kind, Transcript& transcript, NodeHook on_node);
  ~Run();

  /// While this lives, the open runs hear of no node. It is for work that leaves no graph, and that
  /// a replay may skip.
  class Aside : Immovable {
   public:
    Aside();

   private:
    Scoped<const Run*> deaf_;
  };

  /// Whether the storage was there before the run began.
  bool outside(const Storage& storage) const { return storage.serial() < first_storage_; }

  /// \name What the rest of the library does through whatever runs are open
  /// @{
  /// Whether there are any.
  static bool any();
  /// Whether any is a replay.
  static bool replays();
  static void note_node(const std::shared_ptr<Node>& node);
  static RandomKey draw(FunctionRef<RandomKey()> next);
  static Received receive(FunctionRef<Received()> collective);
  /// Makes an in-place write to a plain tensor.
  static void write(const Array& target, FunctionRef<void()> kernel);
  /// Whether to make one to a sharded tensor. That could not be undone, so a replay skips it.
  static bool admits_write(const Array& target);
  /// For a change that can be neither undone nor skipped: throws unless a replay would make it to a
  /// tensor of its own.
  static void require_inside(const char* op, std::span<const Tensor> targets);
  /// Whether to change a leaf's gradient.
  static bool admits_gradient(const std::shared_ptr<TensorImpl>& leaf);
  /// @}

 private:
  template <class T>
  using Log = std::vector<T> Transcript::*;

  /// The next entry of the innermost log that has one, or else a new one, which first runs log.
  template <class T>
  static T next_of(Run* run, Log<T> log, std::size_t Run::*read, FunctionRef<T()> make);
  static void note_write(const Array& target);

  Kind kind_;
  Transcript& transcript_;
  NodeHook on_node_;
  DetectAnomaly mode_;
  std::uint64_t first_storage_ = Storage::next_serial();
  Run* outer_;
  std::size_t keys_read_ = 0;
  std::size_t received_read_ = 0;
  std::size_t host_writes_read_ = 0;
  std::vector<Overwritten> to_undo_;
};

}  // namespace shardgrad::detail
