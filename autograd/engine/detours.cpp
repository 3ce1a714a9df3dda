#include "shardgrad/autograd/engine/detours.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "shardgrad/runtime/memory/external.h"

namespace shardgrad::detail {
namespace {

thread_local Detours* innermost = nullptr;

}  // namespace

Detours::Detours(std::span<const Tensor> cotangents, std::span<const Tensor> saved)
    : sources_(cotangents.begin(), cotangents.end()), watching_(innermost, this) {
  sources_.insert(sources_.end(), saved.begin(), saved.end());
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    add_origins(optional_array_of(sources_[i]), bit_of(i));
    if (i < cotangents.size()) cotangents_ |= bit_of(i);
  }
}

Detours::Origins Detours::origins_of(const Array& array) const {
  if (!array.defined() || array.size() == 0) return 0;
  const auto found = origins_.find(array.storage->serial());
  if (found != origins_.end()) return found->second;
  // A new storage that no kernel here has written was made over a buffer, or on another thread.
  const bool foreign = array.storage->serial() >= first_storage_ || is_external(*array.storage);
  return foreign && is_floating(array.dtype()) ? kHost : 0;
}

// Integers and bools have no derivative, so nothing is lost in them.
void Detours::add_origins(const Array& array, Origins origins) {
  if (!array.defined() || !is_floating(array.dtype())) return;
  origins_[array.storage->serial()] |= origins;
}

void Detours::pinning(std::string_view op, std::span<const Use> uses) {
  if (innermost != this) return;
  Origins read = op == kUpload ? kHost : 0;
  for (const Use& use : uses) {
    if (use.access == Access::Read) read |= origins_of(*use.array);
  }
  for (const Use& use : uses) {
    if (use.access == Access::Write) add_origins(*use.array, read);
  }
  read_by_host_ = read_by_host_ || (op == kDownload && (read & ~kHost) != 0);
  if (op == kDownload || (!is_grad_enabled() && (read & cotangents_) != 0)) left_ |= read;
}

std::vector<Tensor> Detours::excusing(std::span<const Tensor> inputs,
                                      FunctionRef<std::vector<Tensor>()> forward) {
  const Scoped paused(innermost, nullptr);
  std::vector<Tensor> results = forward();
  Detours* watcher = paused.previous();
  if (watcher == nullptr) return results;
  Origins read = 0;
  for (const Tensor& input : inputs) read |= watcher->origins_of(optional_array_of(input));
  for (const Tensor& result : results) watcher->add_origins(optional_array_of(result), read);
  return results;
}

Detours::Origins Detours::reached_from(std::span<const Tensor> results) const {
  std::vector<Edge> targets;
  targets.reserve(sources_.size());
  for (const Tensor& source : sources_) targets.push_back(Edge::to(source));
  std::vector<Edge> frontier;
  for (const Tensor& result : results) frontier.push_back(Edge::to(result));
  std::unordered_set<const Node*> seen;
  Origins reached = 0;
  while (!frontier.empty()) {
    const Edge edge = std::move(frontier.back());
    frontier.pop_back();
    if (edge.node && edge.node->sequence >= first_node_) {
      if (seen.insert(edge.node.get()).second) {
        frontier.insert(frontier.end(), edge.node->inputs.begin(), edge.node->inputs.end());
      }
      continue;
    }
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Edge& target = targets[i];
      if (target.node == edge.node && target.leaf == edge.leaf && target.output == edge.output) {
        reached |= bit_of(i);
      }
    }
  }
  return reached;
}

Detours::Loss Detours::lost(std::span<const Tensor> results) const {
  Loss loss;
  Origins used = 0;
  bool passed_on = true;
  for (const Tensor& result : results) {
    const Origins own = origins_of(optional_array_of(result));
    used |= own;
    loss.inputs =
        loss.inputs || ((own & kHost) != 0 && (read_by_host_ || (own & cotangents_) == 0));
    const auto same = [&](const Tensor& source) { return source.is_same(result); };
    passed_on = passed_on && (!result.defined() ||
                              std::any_of(sources_.begin(),
                                          sources_.begin() + std::popcount(cotangents_), same));
  }
  if (passed_on) return {};
  // A derivative is linear in its cotangents, so unlike a saved tensor none is ever a constant.
  loss.inputs = loss.inputs || (left_ & cotangents_ & ~used) != 0;
  Origins lost = (left_ | (used & cotangents_)) & ~reached_from(results);
  if (loss.inputs) lost |= left_ | (cotangents_ & ~used);
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    if ((lost & bit_of(i)) != 0) loss.sources.push_back(sources_[i]);
  }
  return loss;
}

}  // namespace shardgrad::detail
