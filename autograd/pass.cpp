// Which nodes a pass runs, and in which order. What becomes of their gradients is in delivery.cpp.

#include "shardgrad/autograd/pass.h"

#include <algorithm>
#include <queue>

#include "shardgrad/autograd/rank_mean.h"
#include "shardgrad/runtime/trace.h"

namespace shardgrad::detail {
namespace {

/// Tells the owners of whatever is sharded in a schedule how the pass goes.
class Observers : Immovable {
 public:
  ~Observers() {
    for (NodeObserver* observer : observers_) observer->pass_ended();
  }

  void pass_began(const Schedule& schedule) {
    for (const auto* events : {&schedule.reads, &schedule.contributions}) {
      for (const Schedule::Event& event : *events) {
        Owners* owners = event.storage->backing()->owners();
        const auto same = [&](const auto& known) { return known.get() == owners; };
        if (std::any_of(owners_.begin(), owners_.end(), same)) continue;
        owners_.push_back(owners->shared_from_this());
        observers_.reserve(owners_.size());
        observer_of(*event.storage).pass_began(schedule);
        observers_.push_back(&observer_of(*event.storage));
      }
    }
  }

  void step_finished(std::size_t step) const {
    for (NodeObserver* observer : observers_) observer->step_finished(step);
  }

 private:
  std::vector<std::shared_ptr<Owners>> owners_;
  std::vector<NodeObserver*> observers_;
};

}  // namespace

Pass::Key Pass::key_of(const Tensor& tensor) {
  const TensorImpl& impl = *TensorAccess::impl(tensor);
  return impl.node ? Key(impl.node.get(), impl.output) : Key(&impl, 0);
}

void Pass::start_at(const Tensor& output, const Tensor& cotangent) {
  roots_.push_back(Edge::to(output));
  cotangents_.push_back(cotangent);
}

void Pass::capture(const Tensor& input) { targets_[key_of(input)]; }

void Pass::send(const Tensor& leaf, RankMean& mean, std::size_t i) {
  targets_[key_of(leaf)] = {{}, &mean, i};
  reduces_ = true;
}

Tensor Pass::captured(const Tensor& input) const { return targets_.at(key_of(input)).gradient; }

// An edge always leads to an older node, so a heap yields each node after all that use it.
void Pass::find_tasks() {
  using Entry = std::pair<std::uint64_t, const std::shared_ptr<Node>*>;
  std::priority_queue<Entry> frontier;
  frontier.emplace(start_->sequence, &start_);
  std::size_t slots = 0;
  std::size_t routes = 0;
  while (!frontier.empty()) {
    const std::shared_ptr<Node>& node = *frontier.top().second;
    frontier.pop();
    if (!tasks_.empty() && *tasks_.back().node == node) continue;
    tasks_.push_back({&node, slots, routes});
    slots += node->outputs;
    routes += node->inputs.size();
    for (const Edge& edge : node->inputs) {
      if (edge.node) frontier.emplace(edge.node->sequence, &edge.node);
    }
  }
  slots_.resize(slots);
  routes_.resize(routes);
}

Pass::Route Pass::route_of(const Edge& edge) {
  if (edge.node) {
    const Task& task = *std::partition_point(tasks_.begin(), tasks_.end(), [&](const Task& t) {
      return (*t.node)->sequence > edge.node->sequence;
    });
    return {.slot = task.runs || task.captures ? &slots_[task.first_slot + edge.output] : nullptr};
  }
  if (!edge.leaf || !edge.leaf->requires_grad) return {};
  if (options_.accumulate) return {.leaf = true};
  const auto found = targets_.find({edge.leaf.get(), 0});
  if (found == targets_.end()) return {};
  Target& target = found->second;
  return target.mean != nullptr ? Route{.mean = &target} : Route{.slot = &target.gradient};
}

void Pass::find_routes() {
  for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
    const Node& node = **task->node;
    // Another rank may need what this one does not, so a pass of all ranks skips no meeting.
    task->runs = node.meets && (options_.accumulate || reduces_);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      routes_[task->first_route + i] = route_of(node.inputs[i]);
      task->runs = task->runs || routes_[task->first_route + i].needed();
    }
    const auto target = targets_.lower_bound({&node, 0});
    task->captures = target != targets_.end() && target->first.first == &node;
  }
}

// A stale or released graph throws here, before the pass has changed any gradient.
Schedule Pass::check_and_schedule() const {
  Schedule schedule;
  for (std::size_t step = 0; step < tasks_.size(); ++step) {
    if (!tasks_[step].runs) continue;
    const Node& node = **tasks_[step].node;
    const std::span routes(routes_.data() + tasks_[step].first_route, node.inputs.size());
    const bool descending = node.order % 2 == 0;
    for (const Saved& slot : node.saved) {
      bool needed = false;
      for (std::size_t i = slot.needed_for.first; i < routes.size() && i <= slot.needed_for.last;
           ++i) {
        needed = needed || routes[i].needed();
      }
      if (!needed) continue;
      node.check(slot);
      if (slot.claim) schedule.reads.push_back({step, slot.array.storage.get(), descending});
    }
    for (std::size_t i = 0; i < routes.size(); ++i) {
      const Target* target = routes[i].mean;
      const Array* sum = target != nullptr ? &target->mean->sum(target->sum)
                         : routes[i].leaf && node.inputs[i].leaf->sharded_leaf
                             ? &node.inputs[i].leaf->array
                             : nullptr;
      if (sum != nullptr) schedule.contributions.push_back({step, sum->storage.get(), descending});
    }
  }
  return schedule;
}

void Pass::run_task(std::size_t index) {
  const Task& task = tasks_[index];
  Node& node = **task.node;
  const std::span cotangents(slots_.data() + task.first_slot, node.outputs);
  for (std::uint32_t output = 0; task.captures && output < node.outputs; ++output) {
    const auto target = targets_.find({&node, output});
    if (target != targets_.end()) target->second.gradient = cotangents[output];
  }
  const bool reached = index == 0 || node.meets ||
                       std::any_of(cotangents.begin(), cotangents.end(),
                                   [](const Tensor& cotangent) { return cotangent.defined(); });
  if (task.runs && reached) {
    const Scoped order(recording_context().order, node.order + 1);
    const TraceSpan traced("backward", node.name);
    Step step(*this, index, *task.node);
    node.derivative(step);
  }
  std::fill(cotangents.begin(), cotangents.end(), Tensor());
  if (!task.runs) return;
  for (const Saved& slot : node.saved) {
    if (slot.recomputer) slot.recomputer->forget(slot.recomputed_index);
  }
  if (!options_.retain_graph) node.release();
}

void Pass::run() {
  const EnableGrad mode(options_.create_graph);
  start_ = Node::make("backward");
  start_->inputs = std::move(roots_);
  start_->derivative = [this](Step& s) {
    for (std::size_t i = 0; i < cotangents_.size(); ++i) s.give(i, cotangents_[i]);
  };
  find_tasks();
  find_routes();
  Observers observers;
  observers.pass_began(check_and_schedule());
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    run_task(index);
    observers.step_finished(index);
  }
}

}  // namespace shardgrad::detail
