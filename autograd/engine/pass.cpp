#include "shardgrad/autograd/engine/pass.h"

#include <algorithm>
#include <queue>

#include <set>
#include <unordered_set>
#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/engine/recomputer.h"
#include "shardgrad/autograd/ops/arithmetic.h"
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

  void task_finished(std::size_t task) const {
    for (NodeObserver* observer : observers_) observer->task_finished(task);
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
  targets_[{TensorAccess::impl(leaf).get(), 0}].mean = {.index = i, .mean = &mean};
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
  std::size_t sinks = 0;
  while (!frontier.empty()) {
    const std::shared_ptr<Node>& node = *frontier.top().second;
    frontier.pop();
    if (!tasks_.empty() && *tasks_.back().node == node) continue;
    tasks_.push_back({&node, sums, sinks});
    sums += node->outputs;
    sinks += node->inputs.size();
    for (const Edge& edge : node->inputs) {
      if (covers(edge)) frontier.emplace(edge.node->sequence, &edge.node);
    }
  }
  sums_.resize(sums);
  sinks_.resize(sinks);
}

Sink Pass::sink_of(const Edge& edge) {
  if (covers(edge)) {
    const Task& task = *std::partition_point(tasks_.begin(), tasks_.end(), [&](const Task& t) {
      return (*t.node)->sequence > edge.node->sequence;
    });
    return {.sum = task.runs || task.captures ? &sums_[task.first_sum + edge.output] : nullptr};
  }
  if (options_.accumulate) {
    const bool wanted = edge.leaf && edge.leaf->requires_grad;
    return {.leaf = wanted && (options_.within_op || admits_gradient(edge.leaf))};
  }
  const auto found = targets_.find(endpoint_of(edge));
  if (found == targets_.end() || (edge.leaf && !edge.leaf->requires_grad)) return {};
  Target& target = found->second;
  return target.mean.needed() ? target.mean : Sink{.sum = &target.gradient};
}

void Pass::find_sinks() {
  for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
    const Node& node = **task->node;
    // Another rank may need what this one does not, so a pass of all ranks skips no meeting.
    task->runs = node.meets && (options_.accumulate || options_.of_all_ranks);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      sinks_[task->first_sink + i] = sink_of(node.inputs[i]);
      task->runs = task->runs || sinks_[task->first_sink + i].needed();
    }
    const auto capture = captures_.lower_bound({node.identity, 0});
    task->captures = capture != captures_.end() && capture->first.first == node.identity;
  }
}

bool Pass::needs(std::size_t task, const Saved& slot) const {
  if ((*tasks_[task].node)->meets) return true;
  const std::size_t inputs = (*tasks_[task].node)->inputs.size();
  for (std::size_t i = slot.needed_for.first; i < inputs && i <= slot.needed_for.last; ++i) {
    if (sink(task, i).needed()) return true;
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
  const Recomputer* replayed = nullptr;
  for (std::size_t task = 0; task < tasks_.size(); ++task) {
    if (!tasks_[task].runs) continue;
    const Node& node = **tasks_[task].node;
    const Recomputer* recomputer = node.recomputer.get();
    const bool descending = (recomputer != nullptr ? recomputer->order() : node.order) % 2 == 0;
    if (recomputer != nullptr && recomputer != replayed &&
        (options_.create_graph || lacks_values(task))) {
      replayed = recomputer;
      for (const Storage* storage : recomputer->check()) {
        schedule.reads.push_back({task, storage, descending, true});
      }
    }
    for (const Saved& slot : node.saved) {
      if (!needs(task, slot)) continue;
      node.check(slot);
      if (slot.claim) schedule.reads.push_back({task, slot.array.storage.get(), descending});
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Sink& to = sink(task, i);
      const Array* sum = to.mean != nullptr ? &to.mean->sum(*to.index)
                         : to.leaf && node.inputs[i].leaf->sharded_leaf
                             ? &node.inputs[i].leaf->array
                             : nullptr;
      if (sum != nullptr) schedule.contributions.push_back({task, sum->storage.get(), descending});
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
    while (task.runner()->recomputer && lacks_values(index)) recompute(index);
    const Scoped order(this_thread.order, node.order + 1);
    NodeContext context(options_, task.runner(), cotangents,
                        std::span(sinks_).subspan(task.first_sink));
    task.runner()->derivative(context);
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

// A result's gradient is the sum over its node and the twins of that.
void Pass::add_captured(const Result& result, const Tensor& gradient) {
  const auto found = captures_.find(result);
  if (found == captures_.end() || !gradient.defined()) return;
  found->second = found->second.defined() ? found->second + gradient : gradient;
}

void Pass::recompute(std::size_t index) {
  const std::shared_ptr<Recomputer> recomputer = tasks_[index].runner()->recomputer;
  Nodes nodes;
  std::vector<Task*> running;
  for (Task& task : std::span(tasks_).subspan(index)) {
    if (!task.runs) continue;
    if (task.runner()->recomputer != recomputer) break;
    nodes.push_back(task.runner());
    running.push_back(&task);
  }
  Nodes twins = recomputer->twins_of(nodes);
  for (std::size_t i = 0; i < twins.size(); ++i) running[i]->twin = std::move(twins[i]);
}

/// Part of a recorded pass, as an inner pass over twins that can run again. It has those nodes to
/// itself, so a later pass finishes with them at once, and keeps only what crosses the boundary.
struct Pass::Stretch {
  struct Start {
    std::size_t node;
    std::uint32_t output;
    Tensor cotangent;
  };

  std::vector<Start> starts;
  std::vector<std::pair<Edge, Sink>> exits;
  std::set<Result> captures;
  bool of_all_ranks = false;

  /// The gradient of each exit that is no mean, and then of each capture.
  std::vector<Tensor> run(const Nodes& twins) {
    Pass pass({.retain_graph = true, .create_graph = true, .of_all_ranks = of_all_ranks});
    pass.floor_ = twins.back()->sequence;
    for (const auto& [node, output, cotangent] : starts) {
      Edge& root = pass.roots_.emplace_back(Edge::to(cotangent));
      root.node = twins[node];
      root.leaf.reset();
      root.output = output;
      pass.cotangents_.push_back(cotangent);
    }
    for (auto& [edge, to] : exits) {
      // Only the first call adds to a mean.
      pass.targets_[endpoint_of(edge)].mean = {.index = to.index,
                                               .mean = std::exchange(to.mean, nullptr)};
    }
    for (const Result& result : captures) pass.captures_[result];
    pass.run();

    std::vector<Tensor> gradients;
    gradients.reserve(exits.size() + captures.size());
    for (const auto& [edge, to] : exits) {
      gradients.push_back(pass.targets_[endpoint_of(edge)].gradient);
    }
    for (const Result& result : captures) gradients.push_back(pass.captures_[result]);
    return gradients;
  }
};

std::size_t Pass::record_stretch(std::size_t first) {
  const std::shared_ptr<Recomputer> recomputer = (*tasks_[first].node)->recomputer;
  std::size_t end = first;
  while (end < tasks_.size() && (*tasks_[end].node)->recomputer == recomputer) ++end;

  // A node that picks from an outer tensor stays out, or each stretch would make a whole gradient.
  std::unordered_set<const Node*> inside;
  for (std::size_t index = end; index-- > first;) {
    const Node& node = **tasks_[index].node;
    if (!node.picks || lacks_values(index) || inside.contains(node.inputs.front().node.get())) {
      inside.insert(&node);
    }
  }

  const auto stretch = std::make_shared<Stretch>();
  stretch->of_all_ranks = options_.of_all_ranks;
  Nodes nodes;
  std::set<Endpoint> known_exits;
  for (std::size_t index = first; index < end; ++index) {
    const Node& node = **tasks_[index].node;
    if (!inside.contains(&node)) continue;
    for (std::uint32_t output = 0; output < node.outputs; ++output) {
      Tensor cotangent = std::move(sums_[tasks_[index].first_sum + output]);
      // It may be the caller's own, and be filled again before the stretch runs a second time.
      if (cotangent.defined() && cotangent.is_leaf() && !cotangent.is_sharded()) {
        cotangent = cotangent.clone();
      }
      if (cotangent.defined() || node.meets) {
        stretch->starts.push_back({nodes.size(), output, std::move(cotangent)});
      }
      if (captures_.contains({node.identity, output})) {
        stretch->captures.emplace(node.identity, output);
      }
    }
    nodes.push_back(*tasks_[index].node);
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      const Edge& edge = node.inputs[input];
      if (sink(index, input).needed() && !inside.contains(edge.node.get()) &&
          known_exits.insert(endpoint_of(edge)).second) {
        stretch->exits.emplace_back(edge, sink(index, input));
      }
    }
  }

  if (!stretch->starts.empty()) {
    const std::vector<Tensor> gradients =
        recomputer->differentiate(nodes, std::bind_front(&Stretch::run, stretch));
    const Scoped order(this_thread.order, recomputer->order() + 1);
    auto gradient = gradients.begin();
    for (const auto& [edge, to] : stretch->exits) {
      if (gradient->defined()) to.add(edge, *gradient);
      ++gradient;
    }
    for (const Result& result : stretch->captures) add_captured(result, *gradient++);
  }
  for (std::size_t index = first; index < end; ++index) {
    inside.contains(tasks_[index].node->get()) ? finish_task(index) : run_task(index);
  }
  return end;
}

void Pass::run() {
  const EnableGrad mode(options_.create_graph);
  start_ = Node::make("backward");
  start_->inputs = std::move(roots_);
  start_->derivative = [this](NodeContext& c) {
    for (std::size_t i = 0; i < cotangents_.size(); ++i) c.give(i, cotangents_[i]);
  };
  // Nothing that is older than all the inputs leads to one.
  if (floor_ == 0 && targets_.empty() && !captures_.empty()) {
    floor_ = captures_.begin()->first.first;
  }
  find_tasks();
  find_sinks();
  // A pass that leaves no graph may be skipped when its caller runs again, so no one counts its
  // nodes.
  std::optional<GraphWatcher> aside;
  if (!options_.create_graph) aside.emplace();
  Observers observers;
  if (!options_.within_op) observers.pass_began(check_and_schedule());
  for (std::size_t index = 0; index < tasks_.size();) {
    const Task& task = tasks_[index];
    if (options_.create_graph && task.runs && (*task.node)->recomputer) {
      index = record_stretch(index);
    } else {
      run_task(index++);
    }
    observers.task_finished(index - 1);
  }
}

}  // namespace shardgrad::detail
