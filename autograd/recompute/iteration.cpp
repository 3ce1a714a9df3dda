#include "shardgrad/autograd/recompute/iteration.h"

#include <algorithm>
#include <set>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/rules/sections.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using State = std::vector<Tensor>;

/// The same values and tangents, with no graph.
Tensor without_graph(const Tensor& tensor) {
  Tensor same = wrap_new(optional_array_of(tensor));
  if (same.defined()) TensorAccess::impl(same)->tangents = TensorAccess::impl(tensor)->tangents;
  return same;
}

/// The same state as the results of a new node, behind which no pass goes.
State results_of(const std::shared_ptr<Node>& node, State state) {
  for (Tensor& tensor : state) Node::attach(node, tensor = without_graph(tensor));
  return state;
}

/// Shows where the graph that has been recorded since the node `start` ends.
void each_end(const Tensor& tensor, std::uint64_t start, FunctionRef<void(const Edge&)> visit) {
  const auto look = [&](const Edge& edge) {
    if (edge.node && edge.node->sequence >= start) return true;
    visit(edge);
    return false;
  };
  const Edge root = Edge::to(tensor);
  if (root && look(root)) walk_graph(*root.node, look);
}

/// What the steps depend on besides their state.
class Surroundings {
 public:
  void note(const Edge& edge) { edge.leaf ? leaves_.push_back(edge.leaf) : add(edge); }
  /// For a step whose graph is gone, and with it the leaves that it made itself.
  void end_step() {
    for (const std::weak_ptr<TensorImpl>& leaf : std::exchange(leaves_, {})) {
      if (!leaf.expired()) add(Edge::to(TensorAccess::tensor(leaf.lock())));
    }
    of_step.push_back(std::exchange(latest_, {}));
  }

  std::vector<Edge> edges;
  std::vector<std::set<Endpoint>> of_step;

 private:
  void add(const Edge& edge) {
    latest_.insert(endpoint_of(edge));
    if (known_.insert(endpoint_of(edge)).second) edges.push_back(edge);
  }

  std::vector<std::weak_ptr<TensorImpl>> leaves_;
  std::set<Endpoint> known_, latest_;
};

/// Takes steps with no graph.
State advance(Iterated& function, Range steps, State state, Surroundings* surroundings = nullptr) {
  const Scoped unrecorded(this_thread.records, false);
  for (std::int64_t step = steps.begin; step < steps.end; ++step) {
    const std::shared_ptr<Node> start = Node::make("a state");
    state = function.step(step, results_of(start, std::move(state)), [&](const Tensor& tensor) {
      if (surroundings == nullptr) return;
      each_end(tensor, start->sequence, [&](const Edge& edge) { surroundings->note(edge); });
    });
    if (surroundings != nullptr) surroundings->end_step();
  }
  return state;
}

/// Records steps. It throws if one no longer depends on what it did `before`.
State recorded_steps(const char* op, Iterated& function, Range steps, State state,
                     const Surroundings* before = nullptr) {
  const Scoped recorded(this_thread.records, true);
  for (std::int64_t step = steps.begin; step < steps.end; ++step) {
    const std::uint64_t start = Node::next_sequence();
    std::set<Endpoint> missing = before != nullptr ? before->of_step[step] : std::set<Endpoint>();
    state = function.step(step, state, [&](const Tensor& tensor) {
      each_end(tensor, start, [&](const Edge& edge) { missing.erase(endpoint_of(edge)); });
    });
    if (missing.empty()) continue;
    fail(
        "{}: step {} no longer uses a tensor that it was differentiable for; a variable that it "
        "captures has been assigned to or frozen, so capture tensors by value",
        op, step);
  }
  return state;
}

/// The state as variables, which have its graph if the thread records.
State variables_of(const State& state) {
  State variables = results_of(Node::make("a state"), state);
  for (std::size_t i = 0; i < state.size() && is_grad_enabled(); ++i) {
    if (state[i].defined() && state[i].requires_grad()) variables[i] = alias(state[i]);
  }
  return variables;
}

/// The derivative of a run. The node's inputs are the first state, and then its surroundings.
class Rewinding {
 public:
  Rewinding(const char* op, std::shared_ptr<Iterated> function, std::int64_t steps, State first,
            std::vector<std::size_t> wanted, Surroundings surroundings)
      : op_(op),
        function_(std::move(function)),
        steps_(steps),
        first_(std::move(first)),
        wanted_(std::move(wanted)),
        surroundings_(std::move(surroundings)) {
    for (const Tensor& tensor : first_) versions_.push_back(version_of(tensor));
  }

  void operator()(NodeContext& c) const {
    State cotangents(first_.size());
    for (std::size_t i = 0; i < first_.size(); ++i) {
      if (version_of(first_[i]) == versions_[i]) continue;
      fail(
          "{}: its derivative needs {}, which was written after the call; finish the backward pass "
          "before the optimizer's step",
          op_, describe(array_of(op_, first_[i])));
    }
    for (std::size_t i = 0; i < wanted_.size(); ++i) cotangents[wanted_[i]] = c.cotangent(i);
    // A graph of the derivative would hold every step anyway.
    is_grad_enabled() ? through(c, {0, steps_}, first_, cotangents)
                      : by_halves(c, {0, steps_}, first_, cotangents);
    meet_on(Meeting(op_), first_);
    for (std::size_t i = 0; i < first_.size(); ++i) {
      c.node().outlines.empty() ? c.give(i, cotangents[i]) : c.give_sharded(i, cotangents[i]);
    }
  }

 private:
  static std::uint64_t version_of(const Tensor& tensor) {
    return tensor.defined() ? optional_array_of(tensor).storage->version() : 0;
  }

  /// Takes the cotangents of the state after some steps back to the state before them.
  void by_halves(NodeContext& c, Range steps, const State& state, State& cotangents) const {
    while (steps.size() > 1) {
      const std::int64_t middle = steps.begin + steps.size() / 2;
      by_halves(c, {middle, steps.end}, advance(*function_, {steps.begin, middle}, state),
                cotangents);
      steps.end = middle;
    }
    through(c, steps, state, cotangents);
  }

  void through(NodeContext& c, Range steps, const State& state, State& cotangents) const {
    const bool sharded = !c.node().outlines.empty();
    const State variables = variables_of(state);
    Pass pass({.retain_graph = is_grad_enabled(),
               .create_graph = is_grad_enabled(),
               .of_all_ranks = sharded || c.options().of_all_ranks || c.options().accumulate,
               .own = c.options().own});
    pass.stop_before(Node::next_sequence());
    for (std::size_t i = 0;
         const Tensor& result : recorded_steps(op_, *function_, steps, variables, &surroundings_)) {
      Tensor& cotangent = cotangents[i++];
      if (cotangent.defined()) {
        pass.start_at(Edge::to(result), std::exchange(cotangent, {}), sharded);
      }
    }
    const std::vector<Edge>& outside = surroundings_.edges;
    for (std::size_t i = 0; i < outside.size(); ++i) {
      if (c.needs(state.size() + i)) pass.capture(outside[i]);
    }
    if (sharded) {
      std::vector<Array> models;
      for (const Tensor& variable : variables) models.push_back(optional_array_of(variable));
      cotangents = RankMean::compute(gradient_owners_of(models.front()), Meeting(op_), models,
                                     [&](RankMean& mean) {
                                       for (std::size_t i = 0; i < variables.size(); ++i) {
                                         pass.send(Edge::to(variables[i]), mean, i);
                                       }
                                       pass.run();
                                     });
    } else {
      for (const Tensor& variable : variables) pass.capture(variable);
      pass.run();
      for (std::size_t i = 0; i < variables.size(); ++i) {
        cotangents[i] = pass.captured(variables[i]);
      }
    }
    for (std::size_t i = 0; i < outside.size(); ++i) {
      c.give(state.size() + i, [&] { return pass.captured(outside[i]); });
    }
  }

  const char* op_;
  std::shared_ptr<Iterated> function_;
  std::int64_t steps_;
  State first_;
  std::vector<std::uint64_t> versions_;
  std::vector<std::size_t> wanted_;
  /// The steps lead to these, even if a twin of the node has other edges.
  Surroundings surroundings_;
};

}  // namespace

std::vector<Tensor> iterate(const char* op, const std::shared_ptr<Iterated>& function,
                            std::int64_t steps, const std::vector<Tensor>& state,
                            const std::vector<std::size_t>& wanted) {
  // Tangents that are recorded need the graph of every step.
  const bool whole = is_grad_enabled() && tangents_flow() && this_thread.level->create_graph;
  Owners& owners = meet_on(Meeting(op)
                               .with("steps", static_cast<double>(steps))
                               .with("records", is_grad_enabled() ? 1 : 0),
                           state);
  Surroundings surroundings;
  State last;
  owners.all_or_none(op, [&] {
    last = whole ? recorded_steps(op, *function, {0, steps}, variables_of(state))
                 : advance(*function, {0, steps}, state, &surroundings);
  });
  // One that no step has changed is copied, since the caller may write to it.
  std::vector<Bundle> unchanged(wanted.size());
  std::vector<Tensor> results;
  for (const std::size_t i : wanted) {
    if (array_of(op, last[i]).storage == array_of(op, state[i]).storage) {
      unchanged[results.size()] = {last[i]};
    }
    results.push_back(last[i]);
  }
  const auto copy = [](SectionRule::Place /*place*/, const Bundle& x) {
    return Bundle{clone(x[0])};
  };
  unchanged = map_sections(Meeting(op), {copy, true}, unchanged);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!unchanged[i].empty()) results[i] = unchanged[i][0];
    if (!whole) results[i] = without_graph(results[i]);
  }
  if (whole || !is_grad_enabled()) return results;

  const std::shared_ptr<Node> node = Node::make(op);
  for (const Tensor& tensor : state) node->inputs.push_back(Edge::to(tensor));
  node->inputs.insert(node->inputs.end(), surroundings.edges.begin(), surroundings.edges.end());
  std::vector<Array> arrays;
  for (const Tensor& result : results) {
    Node::attach(node, result);
    arrays.push_back(array_of(op, result));
  }
  node->meets = results.front().is_sharded();
  if (node->meets) node->outlines = gradient_owners_of(arrays.front()).outlines(arrays);
  node->derivative = Rewinding(op, function, steps, state, wanted, std::move(surroundings));
  return results;
}

}  // namespace shardgrad::detail
