// How a recorded pass goes through the nodes of a checkpoint.

#include <functional>
#include <set>
#include <unordered_set>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/engine/recomputer.h"

namespace shardgrad::detail {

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
  bool own = false;

  /// The gradient of each exit that is no mean, and then of each capture.
  std::vector<Tensor> run(const Nodes& twins) {
    Pass pass(
        {.retain_graph = true, .create_graph = true, .of_all_ranks = of_all_ranks, .own = own});
    pass.stop_before(twins.back()->sequence);
    for (const auto& [node, output, cotangent] : starts) {
      Edge root = Edge::nowhere(cotangent);
      root.node = twins[node];
      root.output = output;
      pass.start_at(root, cotangent);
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
    for (const Result& result : captures) gradients.push_back(pass.captures_[result].gradient);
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
  stretch->own = options_.own;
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

}  // namespace shardgrad::detail
