#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/ranks/meeting.h"
#include "shardgrad/runtime/scoped.h"

/// Forward mode. Each running `jvp` or `laplacian` is a *level*, and a tensor has a tangent for
/// each level whose input it depends on. A tangent is an ordinary tensor, made by ordinary ops, so
/// it may have a graph, and has tangents of its own for the levels around its own.
namespace shardgrad::detail {

struct Level : std::enable_shared_from_this<Level> {
  /// A new one, inside those that this thread has open.
  static std::shared_ptr<const Level> make(bool create_graph,
                                           std::optional<std::int64_t> directions = {},
                                           std::int64_t rows = 0);

  /// Higher than that of any level around it.
  std::uint64_t id = 0;
  /// Whether the ops that make its tangents are recorded.
  bool create_graph = false;
  /// For a Laplacian, how many directions it follows at once, and in how many rows.
  std::optional<std::int64_t> directions;
  std::int64_t rows = 0;
  std::shared_ptr<const Level> outer;
};

/// Whether ops on this thread compute tangents. A `NoGrad` pauses the levels that are around it.
inline bool tangents_flow() {
  return this_thread.level != nullptr && this_thread.level->id > this_thread.paused_level;
}
/// The levels whose tangents flow, the outermost first.
std::vector<const Level*> flowing_levels();

/// The meeting, at which the ranks must also have the same levels.
Meeting in_these_modes(Meeting meeting);

/// Null if the tensor has none there, or is undefined.
const Tangent* tangent_at(const Tensor& tensor, const Level& level);
void set_tangent(const Tensor& tensor, Tangent tangent);
void drop_tangent(const Tensor& tensor, const Level& level);
/// Whether it has one that flows.
bool has_tangent(const Tensor& tensor);
/// Whether an op on the tensor is differentiated now, in either mode.
bool is_differentiated(const Tensor& tensor);

/// Makes a level the thread's innermost, until the end of its scope. A graph keeps the tangents of
/// what it saves only while their level is open.
class OpenLevel : Immovable {
 public:
  /// Null closes all for the while.
  explicit OpenLevel(std::shared_ptr<const Level> level) : level_(std::move(level)) {}
  ~OpenLevel();

  const Level& operator*() const { return *level_; }
  /// The tensor's tangents, for a node to keep. Null if none flows.
  static std::shared_ptr<Tangents> keep(const Tensor& tensor);

 private:
  bool opens(std::uint64_t id) const;
  void note(const std::shared_ptr<Tangents>& tangents);

  std::shared_ptr<const Level> level_;
  Scoped<const Level*> innermost_level_{this_thread.level, level_.get()};
  Scoped<OpenLevel*> innermost_{this_thread.open_level, this};
  std::vector<std::weak_ptr<Tangents>> kept_;
};

/// The modes in which a level's own tangents are computed: only those around it flow.
class WithinLevel : Immovable {
 public:
  explicit WithinLevel(const Level& level)
      : level_(this_thread.level, level.outer.get()),
        records_(this_thread.records, this_thread.records && level.create_graph) {}

 private:
  Scoped<const Level*> level_;
  Scoped<bool> records_;
};

}  // namespace shardgrad::detail
