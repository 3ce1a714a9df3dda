#include "shardgrad/autograd/engine/pass.h"

#include <algorithm>
#include <queue>

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/engine/recomputer.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/runtime/reporting/interrupt.h"
#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kBackwardThroughShards = "backward through grad or an op on Parameters";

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

void Pass::start_at(Edge output, const Tensor& cotangent, bool of_all) {
  roots_.push_back(std::move(output));
  cotangents_.emplace_back(cotangent, of_all);
}

Pass::Target& Pass::target_of(const Edge& edge) {
  return covers(edge) ? captures_[{edge.node->identity, edge.output}] : targets_[endpoint_of(edge)];
}

void Pass::capture(const Edge& edge) {
  if (edge) target_of(edge);
}

void Pass::send(const Edge& edge, RankMean& mean, std::size_t i) {
  if (edge) target_of(edge).mean = {.index = i, .mean = &mean};
}

Tensor Pass::captured(const Edge& edge) { return edge ? target_of(edge).gradient : Tensor(); }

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

bool Pass::forwards(const Task& task) {
  const Node& node = **task.node;
  return node.forwards && !node.recomputer && !task.captures && !task.defers;
}

Sink Pass::sink_of(const Edge& edge) {
  if (covers(edge)) {
    const Task& task = *std::partition_point(tasks_.begin(), tasks_.end(), [&](const Task& t) {
      return (*t.node)->sequence > edge.node->sequence;
    });
    if (forwards(task)) return sinks_[task.first_sink];
    // Terms go to a mean as they come, so that no rank holds the gradient of a whole model.
    const auto capture =
        task.captures ? captures_.find({edge.node->identity, edge.output}) : captures_.end();
    const bool captured = capture != captures_.end();
    const bool averaged = captured && capture->second.mean.needed();
    if (task.mean && task.mean->sum(edge.output).defined() && (averaged || !captured)) {
      return {.index = edge.output, .mean = task.mean.get()};
    }
    if (averaged && !task.runs) return capture->second.mean;
    return {.sum = task.runs || captured ? &sums_[task.first_sum + edge.output] : nullptr};
  }
  if (options_.accumulate) {
    const bool wanted = edge.leaf && edge.leaf->requires_grad;
    const bool admitted = wanted && (options_.within_op || admits_gradient(edge.leaf));
    return {.leaf = admitted ? edge.leaf.get() : nullptr};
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
    task->runs =
        node.meets && node.identity > oldest_ && (options_.accumulate || options_.of_all_ranks);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Sink& to = sinks_[task->first_sink + i];
      to = deferral_ != nullptr && deferral_->defers(node, i) ? Sink{.deferred = true}
                                                              : sink_of(node.inputs[i]);
      task->defers = task->defers || to.deferred;
      task->runs = task->runs || to.needed() || to.deferred;
    }
    const auto capture = captures_.lower_bound({node.identity, 0});
    task->captures = capture != captures_.end() && capture->first.first == node.identity;
    task->runs = task->runs && !forwards(*task);
  }
}

GradientOwners* Pass::open_means() {
  const auto averages = [](const Task& task) {
    return task.runs && !(*task.node)->outlines.empty();
  };
  if (std::none_of(tasks_.begin(), tasks_.end(), averages)) return nullptr;
  if (!std::exchange(options_.of_all_ranks, true)) find_sinks();
  GradientOwners* job = nullptr;
  for (Task& task : tasks_) {
    const Node& node = **task.node;
    // A stretch has a pass of its own.
    if (!averages(task) || (options_.create_graph && node.recomputer)) continue;
    job = &gradient_owners_of(
        *std::find_if(node.outlines.begin(), node.outlines.end(), std::mem_fn(&Array::defined)));
    task.mean = RankMean::open(*job, Meeting(kBackwardThroughShards), node.outlines);
  }
  find_sinks();
  return job;
}

void Pass::close_mean(Task& task, std::span<Tensor> cotangents) {
  const Node& node = **task.node;
  const std::unique_ptr<RankMean> mean = std::move(task.mean);
  Meeting meeting(kBackwardThroughShards);
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (!node.outlines[i].defined()) continue;
    if (cotangents[i].defined()) mean->add(i, std::exchange(cotangents[i], {}));
    meeting.on(node.outlines[i]);
  }
  mean->owners().meet(meeting);
  const std::vector<Tensor> means = mean->close();
  for (std::uint32_t i = 0; i < means.size(); ++i) {
    if (!means[i].defined()) continue;
    cotangents[i] = means[i];
    const auto capture = captures_.find({node.identity, i});
    if (capture == captures_.end()) continue;
    const Sink& to = capture->second.mean;
    if (to.mean != nullptr) to.mean->add_sharded(*to.index, means[i]);
  }
}

bool Pass::needs(std::size_t task, const Saved& slot) const {
  if ((*tasks_[task].node)->meets) return true;
  const std::size_t inputs = (*tasks_[task].node)->inputs.size();
  for (std::size_t i = slot.needed_for.first; i < inputs && i <= slot.needed_for.last; ++i) {
    if (sink(task, i).needed() || sink(task, i).deferred) return true;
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
      const Array* sum = to.mean != nullptr                            ? &to.mean->sum(*to.index)
                         : to.leaf != nullptr && to.leaf->sharded_leaf ? &to.leaf->array
                                                                       : nullptr;
      if (sum != nullptr) schedule.contributions.push_back({task, sum->storage.get(), descending});
    }
  }
  return schedule;
}

void Pass::run_task(std::size_t index) {
  Task& task = tasks_[index];
  const Node& node = **task.node;
  const std::span cotangents(sums_.data() + task.first_sum, node.outputs);
  for (std::uint32_t output = 0; task.captures && output < node.outputs; ++output) {
    add_captured({node.identity, output}, cotangents[output]);
  }
  if (task.mean) close_mean(task, cotangents);
  const bool reached = index == 0 || node.meets ||
                       std::any_of(cotangents.begin(), cotangents.end(),
                                   [](const Tensor& cotangent) { return cotangent.defined(); });
  if (task.runs && reached) {
    const TraceSpan traced("backward", node.name);
    // Once for each checkpoint that the node lies in.
    while (task.runner()->recomputer && lacks_values(index)) recompute(index);
    if (task.defers) deferral_->take(node, *task.runner(), cotangents);
    const Scoped order(this_thread.order, node.order + 1);
    NodeContext context(options_, task.runner(), cotangents,
                        std::span(sinks_).subspan(task.first_sink));
    check_interrupt();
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
  auto& [sum, to] = found->second;
  if (to.mean != nullptr) return to.mean->add(*to.index, gradient);
  sum = sum_or_either(sum, gradient);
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

void Pass::run() {
  const Scoped mode(this_thread.records, options_.create_graph);
  start_ = Node::make("backward");
  start_->inputs = std::move(roots_);
  start_->derivative = [this](NodeContext& c) {
    for (std::size_t i = 0; const auto& [cotangent, of_all] : std::exchange(cotangents_, {})) {
      of_all ? c.give_sharded(i++, cotangent) : c.give(i++, cotangent);
    }
  };
  // Nothing that is older than all the inputs leads to one.
  if (floor_ == 0 && targets_.empty() && !captures_.empty()) {
    floor_ = oldest_ = captures_.begin()->first.first;
  }
  find_tasks();
  find_sinks();
  // A pass that leaves no graph may be skipped when its caller runs again, so no one counts its
  // nodes.
  std::optional<GraphWatcher> aside;
  if (!options_.create_graph) aside.emplace();
  GradientOwners* job = open_means();
  job != nullptr ? job->all_or_none("the end of a backward pass", [&] { run_tasks(); })
                 : run_tasks();
}

void Pass::run_tasks() {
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
