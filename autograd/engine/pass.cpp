// Which nodes a pass runs, and in which order. What becomes of their gradients is in delivery.cpp.

#include "shardgrad/autograd/engine/pass.h"

#include <algorithm>
#include <queue>

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/recompute/region.h"
#include "shardgrad/runtime/reporting/trace.h"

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

Pass::Endpoint Pass::endpoint_of(const Edge& edge) {
  return edge.node ? Endpoint(edge.node.get(), edge.output) : Endpoint(edge.leaf.get(), 0);
}

void Pass::start_at(const Tensor& output, const Tensor& cotangent) {
  roots_.push_back(Edge::to(output));
  cotangents_.push_back(cotangent);
}

void Pass::capture(const Tensor& input) {
  const TensorImpl& impl = *TensorAccess::impl(input);
  if (impl.node) {
    captures_[{impl.node->identity, impl.output}];
  } else {
    targets_[{&impl, 0}];
  }
}

void Pass::send(const Tensor& leaf, RankMean& mean, std::size_t i) {
  targets_[{TensorAccess::impl(leaf).get(), 0}] = {{}, i, &mean};
}

Tensor Pass::captured(const Tensor& input) const {
  const TensorImpl& impl = *TensorAccess::impl(input);
  return impl.node ? captures_.at({impl.node->identity, impl.output})
                   : targets_.at({&impl, 0}).gradient;
}

// An edge always leads to an older node, so a heap yields each node after all that use it.
void Pass::find_tasks() {
  using Entry = std::pair<std::uint64_t, const std::shared_ptr<Node>*>;
  std::priority_queue<Entry> frontier;
  frontier.emplace(start_->sequence, &start_);
  std::size_t sums = 0;
  std::size_t routes = 0;
  while (!frontier.empty()) {
    const std::shared_ptr<Node>& node = *frontier.top().second;
    frontier.pop();
    if (!tasks_.empty() && *tasks_.back().node == node) continue;
    tasks_.push_back({&node, sums, routes});
    sums += node->outputs;
    routes += node->inputs.size();
    for (const Edge& edge : node->inputs) {
      if (covers(edge)) frontier.emplace(edge.node->sequence, &edge.node);
    }
  }
  sums_.resize(sums);
  routes_.resize(routes);
}

Pass::Route Pass::route_of(const Edge& edge) {
  if (covers(edge)) {
    const Task& task = *std::partition_point(tasks_.begin(), tasks_.end(), [&](const Task& t) {
      return (*t.node)->sequence > edge.node->sequence;
    });
    return {.sum = task.runs || task.captures ? &sums_[task.first_sum + edge.output] : nullptr};
  }
  if (options_.accumulate) {
    const bool wanted = edge.leaf && edge.leaf->requires_grad;
    return {.leaf = wanted && (options_.within_op || Run::admits_gradient(edge.leaf))};
  }
  const auto found = targets_.find(endpoint_of(edge));
  if (found == targets_.end() || (edge.leaf && !edge.leaf->requires_grad)) return {};
  Target& target = found->second;
  return target.index ? Route{.mean = &target} : Route{.sum = &target.gradient};
}

void Pass::find_routes() {
  for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
    const Node& node = **task->node;
    // Another rank may need what this one does not, so a pass of all ranks skips no meeting.
    task->runs = node.meets && (options_.accumulate || options_.of_all_ranks);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      routes_[task->first_route + i] = route_of(node.inputs[i]);
      task->runs = task->runs || routes_[task->first_route + i].needed();
    }
    const auto capture = captures_.lower_bound({node.identity, 0});
    task->captures = capture != captures_.end() && capture->first.first == node.identity;
  }
}

bool Pass::needs(std::size_t task, const Saved& slot) const {
  if ((*tasks_[task].node)->meets) return true;
  const std::size_t inputs = (*tasks_[task].node)->inputs.size();
  for (std::size_t i = slot.needed_for.first; i < inputs && i <= slot.needed_for.last; ++i) {
    if (route(task, i).needed()) return true;
  }
  return false;
}

bool Pass::lacks_values(std::size_t task) const {
  const std::vector<Saved>& saved = tasks_[task].runner()->saved;
  return std::any_of(saved.begin(), saved.end(),
                     [&](const Saved& slot) { return slot.dropped() && needs(task, slot); });
}

// A stale or released graph throws here, before the pass has changed any gradient.
Schedule Pass::check_and_schedule() const {
  Schedule schedule;
  const Region* replayed = nullptr;
  for (std::size_t step = 0; step < tasks_.size(); ++step) {
    if (!tasks_[step].runs) continue;
    const Node& node = **tasks_[step].node;
    const Region* region = node.region.get();
    const bool descending = (region != nullptr ? region->order() : node.order) % 2 == 0;
    if (region != nullptr && region != replayed && (options_.create_graph || lacks_values(step))) {
      replayed = region;
      region->check();
      for (const Storage* storage : region->sharded_reads()) {
        schedule.reads.push_back({step, storage, descending, true});
      }
    }
    for (const Saved& slot : node.saved) {
      if (!needs(step, slot)) continue;
      node.check(slot);
      if (slot.claim) schedule.reads.push_back({step, slot.array.storage.get(), descending});
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Route& way = route(step, i);
      const RankMean* mean = way.mean != nullptr ? way.mean->mean : nullptr;
      const Array* sum = mean != nullptr ? &mean->sum(*way.mean->index)
                         : way.leaf && node.inputs[i].leaf->sharded_leaf
                             ? &node.inputs[i].leaf->array
                             : nullptr;
      if (sum != nullptr) schedule.contributions.push_back({step, sum->storage.get(), descending});
    }
  }
  return schedule;
}

void Pass::run_task(std::size_t index) {
  const Task& task = tasks_[index];
  const Node& node = **task.node;
  const std::span cotangents(sums_.data() + task.first_sum, node.outputs);
  for (std::uint32_t output = 0; task.captures && output < node.outputs; ++output) {
    add_captured({node.identity, output}, cotangents[output]);
  }
  const bool reached = index == 0 || node.meets ||
                       std::any_of(cotangents.begin(), cotangents.end(),
                                   [](const Tensor& cotangent) { return cotangent.defined(); });
  if (task.runs && reached) {
    const TraceSpan traced("backward", node.name);
    // Once for each checkpoint that the node lies in.
    while (task.runner()->region && lacks_values(index)) recompute(index);
    const Scoped order(recording_order(), node.order + 1);
    Step step(*this, index, task.runner());
    task.runner()->derivative(step);
  }
  std::fill(cotangents.begin(), cotangents.end(), Tensor());
  finish_task(index);
}

void Pass::finish_task(std::size_t index) {
  Task& task = tasks_[index];
  const std::shared_ptr<Node> twin = std::move(task.twin);
  if (!task.runs || options_.retain_graph) return;
  (*task.node)->release();
  if (twin) twin->release();  // the function may have stored a tensor that leads to it
}

void Pass::run() {
  const EnableGrad mode(options_.create_graph);
  start_ = Node::make("backward");
  start_->inputs = std::move(roots_);
  start_->derivative = [this](Step& s) {
    for (std::size_t i = 0; i < cotangents_.size(); ++i) s.give(i, cotangents_[i]);
  };
  // Nothing that is older than all the inputs leads to one.
  if (floor_ == 0 && targets_.empty() && !captures_.empty()) {
    floor_ = captures_.begin()->first.first;
  }
  find_tasks();
  find_routes();
  std::optional<Run::Aside> aside;
  if (!options_.create_graph) aside.emplace();
  Observers observers;
  if (!options_.within_op) observers.pass_began(check_and_schedule());
  for (std::size_t index = 0; index < tasks_.size();) {
    const Task& task = tasks_[index];
    if (options_.create_graph && task.runs && (*task.node)->region) {
      index = record_region(index);
    } else {
      run_task(index++);
    }
    observers.step_finished(index - 1);
  }
}

}  // namespace shardgrad::detail
