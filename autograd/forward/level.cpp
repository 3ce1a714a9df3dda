#include "shardgrad/autograd/forward/level.h"

#include <algorithm>
#include <atomic>

namespace shardgrad::detail {

std::shared_ptr<const Level> Level::make(bool create_graph, std::optional<std::int64_t> directions,
                                         std::int64_t rows) {
  static std::atomic<std::uint64_t> last_id{0};
  const auto level = std::make_shared<Level>();
  level->id = ++last_id;
  // Its tangents are values to the level around it, and that needs their graph.
  level->create_graph = create_graph || (tangents_flow() && this_thread.level->create_graph);
  level->directions = directions;
  level->rows = rows;
  if (this_thread.level != nullptr) level->outer = this_thread.level->shared_from_this();
  return level;
}

std::vector<const Level*> flowing_levels() {
  std::vector<const Level*> levels;
  for (const Level* level = this_thread.level;
       level != nullptr && level->id > this_thread.paused_level; level = level->outer.get()) {
    levels.insert(levels.begin(), level);
  }
  return levels;
}

Meeting in_these_modes(Meeting meeting) {
  for (const Level* level : flowing_levels()) {
    meeting.with(
        level->create_graph ? "inside a recorded jvp, directions" : "inside a jvp, directions",
        static_cast<double>(level->directions.value_or(1)));
  }
  return meeting;
}

const Tangent* tangent_at(const Tensor& tensor, const Level& level) {
  if (!tensor.defined()) return nullptr;
  for (const Tangent& tangent : TensorAccess::impl(tensor)->tangents) {
    if (tangent.level == level.id) return &tangent;
  }
  return nullptr;
}

void set_tangent(const Tensor& tensor, Tangent tangent) {
  if (tangent.first.defined()) TensorAccess::impl(tensor)->tangents.push_back(std::move(tangent));
}

void drop_tangent(const Tensor& tensor, const Level& level) {
  if (tangent_at(tensor, level) == nullptr) return;
  std::erase_if(TensorAccess::impl(tensor)->tangents,
                [&](const Tangent& tangent) { return tangent.level == level.id; });
}

bool has_tangent(const Tensor& tensor) {
  if (!tangents_flow()) return false;
  const std::vector<const Level*> levels = flowing_levels();
  return std::any_of(levels.begin(), levels.end(),
                     [&](const Level* level) { return tangent_at(tensor, *level) != nullptr; });
}

bool is_differentiated(const Tensor& tensor) {
  return (this_thread.records && tensor.defined() && tensor.requires_grad()) || has_tangent(tensor);
}

bool OpenLevel::opens(std::uint64_t id) const {
  for (const Level* level = level_.get(); level != nullptr; level = level->outer.get()) {
    if (level->id == id) return true;
  }
  return innermost_.previous() != nullptr && innermost_.previous()->opens(id);
}

void OpenLevel::note(const std::shared_ptr<Tangents>& tangents) {
  if (kept_.size() == kept_.capacity()) {
    std::erase_if(kept_, [](const std::weak_ptr<Tangents>& kept) { return kept.expired(); });
    kept_.reserve(2 * kept_.size());
  }
  kept_.push_back(tangents);
}

std::shared_ptr<Tangents> OpenLevel::keep(const Tensor& tensor) {
  if (!has_tangent(tensor)) return {};
  auto tangents = std::make_shared<Tangents>(TensorAccess::impl(tensor)->tangents);
  this_thread.open_level->note(tangents);
  return tangents;
}

// This also breaks a cycle: the tangent of a node's saved result has a graph that leads to the
// node.
OpenLevel::~OpenLevel() {
  OpenLevel* outer = innermost_.previous();
  for (const std::weak_ptr<Tangents>& kept : kept_) {
    const std::shared_ptr<Tangents> tangents = kept.lock();
    if (!tangents) continue;
    std::erase_if(*tangents, [&](const Tangent& tangent) {
      return outer == nullptr || !outer->opens(tangent.level);
    });
    if (!tangents->empty()) outer->note(tangents);
  }
}

}  // namespace shardgrad::detail
