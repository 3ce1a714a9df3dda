#include "shardgrad/autograd/checkpoint.h"

#include <set>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/keys.h"
#include "shardgrad/autograd/node.h"
#include "shardgrad/runtime/fail.h"
#include "shardgrad/runtime/pins.h"

namespace shardgrad {

using namespace detail;

namespace {

using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
using Nodes = std::vector<std::shared_ptr<Node>>;

/// A storage that a region read before it wrote it, and so took from outside.
struct Dependency {
  std::weak_ptr<Storage> storage;
  Dims shape;
  std::uint64_t version;
};

class DependencyFinder final : public PinWatcher {
 public:
  void pinning(std::span<const Use> uses) override {
    for (const Use& use : uses) {
      if (!use.array->defined()) continue;
      const StoragePtr& storage = use.array->storage;
      if (seen_.insert(storage).second && use.access == Access::Read) {
        found.push_back({storage, use.array->shape, storage->version()});
      }
    }
  }

  std::vector<Dependency> found;

 private:
  std::set<std::weak_ptr<Storage>, std::owner_less<>> seen_;
};

/// A call whose nodes stay in the graph, but get what they saved from a second call.
class Region final : public Recomputer {
 public:
  Region(Function function, std::vector<Tensor> inputs)
      : function_(std::move(function)), inputs_(std::move(inputs)) {}

  static std::vector<Tensor> run(const std::shared_ptr<Region>& region) {
    Nodes nodes;
    DependencyFinder dependencies;
    region->keys_.outer = key_log();
    std::vector<Tensor> results = region->call(nodes);
    region->keys_.outer = nullptr;
    region->dependencies_ = std::move(dependencies.found);
    std::erase_if(region->dependencies_, [](const Dependency& d) { return d.storage.expired(); });
    region->nodes_ = nodes.size();

    // What came from outside costs nothing to keep. Parameters, sharded or not, are among that.
    std::set<const Storage*> outside;
    for (const Dependency& d : region->dependencies_) outside.insert(d.storage.lock().get());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (std::size_t slot = 0; slot < nodes[i]->saved.size(); ++slot) {
        Saved& saved = nodes[i]->saved[slot];
        if (!saved.array.defined() || outside.contains(saved.array.storage.get())) continue;
        // From outside too, though no kernel read it, as when it is empty.
        if (saved.claim) continue;
        if (saved.array.storage->version() != saved.version) continue;  // left to fail as stale
        saved.recomputer = region;
        saved.recomputed_index = region->values_.size();
        region->values_.push_back({i, slot, nodes[i]->name, saved.array.shape, {}});
        saved.array.storage.reset();
      }
    }
    return results;
  }

  void check() const override {
    for (const Dependency& dependency : dependencies_) {
      const StoragePtr storage = dependency.storage.lock();
      if (storage && storage->version() == dependency.version) continue;
      fail("checkpoint: {}, which the function read, has since been {}, so it cannot run again",
           storage ? describe({storage, dependency.shape, {}, 0}) : "a tensor",
           storage ? "written" : "dropped");
    }
  }

  Array value(std::size_t index) override {
    if (!values_[index].array.defined()) recompute();
    return values_[index].array;
  }

  void forget(std::size_t index) override { values_[index].array = {}; }

 private:
  struct Value {
    std::size_t node;
    std::size_t slot;
    const char* op;
    Dims shape;
    Array array;
  };

  std::vector<Tensor> call(Nodes& nodes) {
    const EnableGrad recorded;
    const Scoped log(recording_context().log, &nodes);
    const Scoped keys(key_log(), &keys_);
    keys_.next = 0;
    return function_(inputs_);
  }

  void recompute() {
    Nodes nodes;
    const std::size_t draws = keys_.keys.size();
    call(nodes);
    bool same = nodes.size() == nodes_ && keys_.next == draws;
    for (std::size_t i = 0; same && i < values_.size(); ++i) {
      const Value& value = values_[i];
      const Node& node = *nodes[value.node];
      same = node.name == value.op && value.slot < node.saved.size() &&
             node.saved[value.slot].array.defined() &&
             node.saved[value.slot].array.shape == value.shape;
    }
    if (!same) {
      fail(
          "checkpoint: the function ran other ops the second time; its control flow, training mode "
          "and frozen parameters must not change before the backward pass");
    }
    for (Value& value : values_) value.array = nodes[value.node]->saved[value.slot].array;
  }

  Function function_;
  std::vector<Tensor> inputs_;
  KeyLog keys_;
  std::vector<Dependency> dependencies_;
  std::size_t nodes_ = 0;
  std::vector<Value> values_;
};

}  // namespace

std::vector<Tensor> checkpoint(Function function, std::vector<Tensor> inputs) {
  if (!function) fail("checkpoint: the function is empty");
  if (!is_grad_enabled()) return function(inputs);
  return Region::run(std::make_shared<Region>(std::move(function), std::move(inputs)));
}

Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& input) {
  if (!function) fail("checkpoint: the function is empty");
  const auto call = [function = std::move(function)](const std::vector<Tensor>& inputs) {
    return std::vector{function(inputs[0])};
  };
  return checkpoint(call, std::vector{input})[0];
}

}  // namespace shardgrad
