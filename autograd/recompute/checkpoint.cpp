// `checkpoint` makes a *region* of a function's nodes: they stay in the graph, but drop the values
// that it computed.
//
// The graph is thus the one that the plain call would leave. A pass that needs the values calls the
// function again, and runs the new nodes as twins of the old. A twin is given its original's edges,
// numbers and derivative, and its values must have the same fingerprints. So a gradient is that of
// the first call, or there is an error, which a GPU reports before any result can be read.

#include <algorithm>
#include <unordered_map>

#include "shardgrad/autograd/checkpoint.h"
#include "shardgrad/autograd/engine/recomputer.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/recompute/dependencies.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// A node of a region as it is now. Later it may be released, or rewired as a twin of another.
struct Original {
  explicit Original(std::shared_ptr<Node> from)
      : node(std::move(from)), place(node->place), inputs(node->inputs), saved(node->saved) {}

  std::shared_ptr<Node> node;
  std::size_t place;
  std::vector<Edge> inputs;
  std::vector<Saved> saved;
};

/// Gives a fingerprint to each of the slots that has none yet.
void fingerprint(std::vector<Saved*> slots) {
  std::erase_if(slots, [](const Saved* slot) { return slot->fingerprint != nullptr; });
  std::vector<Array> values;
  values.reserve(slots.size());
  for (const Saved* slot : slots) values.push_back(slot->array);
  const auto results = std::make_shared<std::vector<Fingerprint>>(start_fingerprints(values));
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i]->fingerprint = {results, &(*results)[i]};
}

/// The slots in which the nodes have saved what the call computed.
std::vector<Saved*> own_values(const Nodes& nodes, const Invocation& call) {
  std::vector<Saved*> own;
  for (const std::shared_ptr<Node>& node : nodes) {
    // A recorded pass runs such a node by itself, so it keeps its indices.
    const Node* source = node->picks ? node->inputs.front().node.get() : nullptr;
    if (node->picks && (source == nullptr || source->sequence < nodes.front()->sequence)) continue;
    for (Saved& slot : node->saved) {
      // An edge keeps a leaf's values anyway, and a sharded tensor's belong to its owners.
      if (!slot.array.defined() || slot.leaf || slot.claim) continue;
      const Storage& storage = *slot.array.storage;
      // One that was written after it was saved stays, to fail as stale.
      if (!call.outside(storage) && storage.version() == slot.version) own.push_back(&slot);
    }
  }
  return own;
}

bool in_region(const std::shared_ptr<Node>& node) { return node->recomputer != nullptr; }

/// A pass must meet as often on this rank as on one that made no twins. So once a twin of a
/// meeting has served the pass that it was made for, whatever led to it leads to the original.
void bypass_twin_meetings(Node& node) {
  const auto bypass = [](std::shared_ptr<Node>& target) {
    while (target && target->meeting) target = target->meeting;
  };
  for (Edge& edge : node.inputs) bypass(edge.node);
  for (Saved& slot : node.saved) bypass(slot.node);
}

[[noreturn]] void fail_other_ops() {
  fail(
      "checkpoint: the function ran other ops the second time; its control flow, training mode "
      "and frozen parameters must not change before the backward pass");
}

/// Throws unless each twin is the same op as its original, with the values that it dropped. A GPU
/// compares the values later.
void compare(std::span<const Original> originals, const Nodes& twins) {
  std::vector<Saved*> recomputed;
  std::vector<std::pair<const char*, const Saved*>> dropped;
  for (std::size_t i = 0; i < twins.size(); ++i) {
    const Node& node = *originals[i].node;
    Node* twin = twins[i].get();
    if (twin == nullptr || twin->name != node.name || twin->outputs != node.outputs ||
        twin->saved.size() != node.saved.size()) {
      fail_other_ops();
    }
    for (std::size_t slot = 0; slot < twin->saved.size(); ++slot) {
      if (!originals[i].saved[slot].dropped()) continue;
      if (!twin->saved[slot].array.defined() && !twin->saved[slot].dropped()) fail_other_ops();
      recomputed.push_back(&twin->saved[slot]);
      dropped.emplace_back(node.name, &originals[i].saved[slot]);
    }
  }
  fingerprint(recomputed);
  std::vector<std::pair<Fingerprint, Fingerprint>> pairs;
  std::vector<std::pair<const char*, Dims>> names;
  // The originals come latest first, and the earliest difference is nearest to the cause.
  for (std::size_t i = dropped.size(); i-- > 0;) {
    const auto& [op, slot] = dropped[i];
    pairs.emplace_back(*slot->fingerprint, *recomputed[i]->fingerprint);
    names.emplace_back(op, slot->array.shape);
  }
  require_equal(std::move(pairs), [names = std::move(names)](std::size_t i) {
    fail(
        "checkpoint: the function computed other values the second time, first in a tensor of "
        "shape {} that {} needs; what it captured has changed since, so capture loop variables, "
        "tensors and numbers by value",
        names[i].second, names[i].first);
  });
}

/// Borrowed memory may belong to the copy of the function that ran, which is about to go.
void own_copy(Saved& slot) {
  slot.array = copied(slot.array, slot.array.dtype());
  slot.version = slot.array.storage->version();
}

/// Makes each twin a copy of its original in all but the recomputed values.
void rewire(std::span<const Original> originals, const Nodes& twins) {
  std::unordered_map<const Node*, std::size_t> index_of;
  for (std::size_t i = 0; i < twins.size(); ++i) index_of[originals[i].node.get()] = i;
  const auto redirect = [&](std::shared_ptr<Node>& node) {
    if (const auto found = index_of.find(node.get()); found != index_of.end()) {
      node = twins[found->second];
    }
  };
  for (std::size_t i = 0; i < twins.size(); ++i) {
    const Node& node = *originals[i].node;
    Node& twin = *twins[i];
    twin.identity = node.identity;
    if (node.meets && !node.repeats) twin.meeting = originals[i].node;
    twin.derivative = node.derivative;
    twin.outlines = node.outlines;
    twin.inputs = originals[i].inputs;
    for (Edge& edge : twin.inputs) redirect(edge.node);
    for (std::size_t k = 0; k < twin.saved.size(); ++k) {
      Saved slot = originals[i].saved[k];
      redirect(slot.node);
      slot.tangents = std::move(twin.saved[k].tangents);
      if (slot.dropped()) {
        slot.array = std::move(twin.saved[k].array);
        slot.version = twin.saved[k].version;
        if (slot.array.defined() && is_external(*slot.array.storage)) own_copy(slot);
      }
      twin.saved[k] = std::move(slot);
    }
  }
}

class Region final : public Recomputer, public std::enable_shared_from_this<Region> {
 public:
  using Function = std::function<std::vector<Tensor>()>;

  /// Calls the function, which is recorded, and makes a region of its nodes.
  static std::vector<Tensor> run(Function function);

  std::uint32_t order() const override { return order_; }
  const std::vector<const Storage*>& check() const override;
  Nodes twins_of(const Nodes& nodes) override {
    return replay(std::vector<Original>(nodes.begin(), nodes.end()));
  }
  // The replay and the pass through it become a region in turn.
  std::vector<Tensor> differentiate(const Nodes& nodes, Derivative derivative) override {
    const Scoped order(this_thread.order, order_ + 1);
    const auto originals = std::make_shared<std::vector<Original>>(nodes.begin(), nodes.end());
    return run([self = shared_from_this(), originals, derivative = std::move(derivative)] {
      return derivative(self->replay(*originals));
    });
  }

 private:
  explicit Region(Function function) : function_(std::move(function)) {}
  /// Keeps what a replay will depend on, and claims what is sharded for the node of this number.
  void depend_on(DependencyFinder& finder, std::uint64_t sequence);
  Nodes replay(std::span<const Original> originals);

  /// Only copies of it are called. It could otherwise store a tensor that leads back to this.
  const Function function_;
  std::uint32_t order_ = this_thread.order;
  Transcript transcript_;
  std::size_t nodes_ = 0;
  std::vector<Dependency> dependencies_;
  std::vector<const Storage*> sharded_reads_;
};

void Region::depend_on(DependencyFinder& finder, std::uint64_t sequence) {
  dependencies_ = finder.finish(transcript_);
  for (Dependency& dependency : dependencies_) {
    const StoragePtr storage = dependency.storage.lock();
    if (storage->sharded()) dependency.claim = observer_of(*storage).saved(*storage, sequence);
  }
  for (const std::weak_ptr<Storage>& read : finder.sharded_reads) {
    if (const StoragePtr storage = read.lock()) sharded_reads_.push_back(storage.get());
  }
}

std::vector<Tensor> Region::run(Function function) {
  const std::shared_ptr<Region> region(new Region(std::move(function)));
  std::vector<std::weak_ptr<Node>> recorded;
  const auto on_node = [&](const std::shared_ptr<Node>& node) { recorded.push_back(node); };
  const Invocation call(Invocation::Kind::First, region->transcript_, on_node);
  DependencyFinder finder(call);
  std::vector<Tensor> results = Function(region->function_)();

  Nodes nodes;
  for (const std::weak_ptr<Node>& node : recorded) {
    if (!node.expired()) nodes.push_back(node.lock());
  }
  for (const std::shared_ptr<Node>& node : nodes) bypass_twin_meetings(*node);
  const std::vector<Saved*> own = own_values(nodes, call);
  if (own.empty() && std::none_of(nodes.begin(), nodes.end(), in_region)) return results;
  fingerprint(own);
  region->depend_on(finder, nodes.back()->sequence);

  // An inner checkpoint's nodes are taken over, which frees its inputs.
  region->nodes_ = recorded.size();
  for (std::size_t place = 0; place < recorded.size(); ++place) {
    if (const std::shared_ptr<Node> node = recorded[place].lock()) {
      node->recomputer = region;
      node->place = place;
    }
  }
  for (Saved* slot : own) {
    slot->array.storage.reset();
    slot->tangents.reset();
  }
  return results;
}

const std::vector<const Storage*>& Region::check() const {
  for (const Dependency& dependency : dependencies_) {
    const StoragePtr storage = dependency.storage.lock();
    if (storage && storage->version() == dependency.version) continue;
    fail("checkpoint: {}, which the function read, has since been {}, so it cannot run again",
         storage ? describe({storage, dependency.shape, {}, 0}) : "a tensor",
         storage ? "written" : "dropped");
  }
  return sharded_reads_;
}

Nodes Region::replay(std::span<const Original> originals) {
  check();
  std::unordered_map<std::size_t, std::size_t> index_at;
  for (std::size_t i = 0; i < originals.size(); ++i) index_at[originals[i].place] = i;
  Nodes twins(originals.size());
  std::size_t place = 0;
  const auto on_node = [&](const std::shared_ptr<Node>& node) {
    if (const auto found = index_at.find(place++); found != index_at.end()) {
      twins[found->second] = node;
    }
  };
  const Function function = function_;
  {
    const EnableGrad recorded;
    const Scoped order(this_thread.order, order_);
    const Invocation again(Invocation::Kind::Replay, transcript_, on_node);
    function();
  }
  if (place != nodes_) fail_other_ops();
  compare(originals, twins);
  rewire(originals, twins);
  return twins;
}

}  // namespace
}  // namespace shardgrad::detail

namespace shardgrad {

std::vector<Tensor> checkpoint(
    std::function<std::vector<Tensor>(const std::vector<Tensor>&)> function,
    std::vector<Tensor> inputs) {
  if (!function) detail::fail("checkpoint: the function is empty");
  if (!is_grad_enabled()) return function(inputs);
  return detail::Region::run(
      [function = std::move(function), inputs = std::move(inputs)] { return function(inputs); });
}

Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& input) {
  if (!function) detail::fail("checkpoint: the function is empty");
  const auto call = [function = std::move(function)](const std::vector<Tensor>& inputs) {
    return std::vector{function(inputs[0])};
  };
  return checkpoint(call, std::vector{input})[0];
}

}  // namespace shardgrad
