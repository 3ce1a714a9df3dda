// How a pass gets through the nodes of a region.
//
// One that is not recorded runs their twins. A recorded one would then save the twins' values for
// good. So it hands the twins to an inner pass, and makes the replay and that pass a region in
// turn. The new region has a copy of the function's nodes to itself, so a later pass finishes with
// them at once, and only what crosses the boundary is ever kept.

#include <algorithm>
#include <unordered_set>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/recompute/region.h"

namespace shardgrad::detail {

/// A recorded pass through some nodes of a region, as a function that can run again.
struct Pass::Derivative {
  struct Start {
    std::size_t node;
    std::uint32_t output;
    Tensor cotangent;
  };
  struct Exit {
    Edge edge;
    Target target;
  };

  std::shared_ptr<Region> region;
  std::vector<Original> originals;
  std::vector<Start> starts;
  std::vector<Exit> exits;
  std::vector<Result> captures;
  bool of_all_ranks = false;

  /// The gradient of each exit that is no mean, and then of each capture.
  std::vector<Tensor> operator()() {
    const std::vector<std::shared_ptr<Node>> twins = region->twins_of(originals);
    Pass pass({.retain_graph = true, .create_graph = true, .of_all_ranks = of_all_ranks});
    pass.floor_ = twins.back()->sequence;
    for (const auto& [node, output, cotangent] : starts) {
      Edge& root = pass.roots_.emplace_back(Edge::to(cotangent));
      root.node = twins[node];
      root.leaf.reset();
      root.output = output;
      pass.cotangents_.push_back(cotangent);
    }
    for (Exit& exit : exits) {
      pass.targets_[endpoint_of(exit.edge)] = exit.target;
      exit.target.mean = nullptr;  // only the first run adds to it
    }
    for (const Result& result : captures) pass.captures_[result];
    pass.run();

    std::vector<Tensor> gradients;
    gradients.reserve(exits.size() + captures.size());
    for (const Exit& exit : exits) {
      gradients.push_back(pass.targets_[endpoint_of(exit.edge)].gradient);
    }
    for (const Result& result : captures) gradients.push_back(pass.captures_[result]);
    return gradients;
  }
};

void Pass::recompute(std::size_t index) {
  const std::shared_ptr<Region> region = tasks_[index].runner()->region;
  std::vector<Original> originals;
  std::vector<Task*> running;
  for (Task& task : std::span(tasks_).subspan(index)) {
    if (!task.runs) continue;
    if (task.runner()->region != region) break;
    originals.emplace_back(task.runner());
    running.push_back(&task);
  }
  std::vector<std::shared_ptr<Node>> twins = region->twins_of(originals);
  for (std::size_t i = 0; i < twins.size(); ++i) running[i]->twin = std::move(twins[i]);
}

std::size_t Pass::record_region(std::size_t first) {
  Derivative derivative{(*tasks_[first].node)->region, {}, {}, {}, {}, options_.of_all_ranks};
  std::size_t end = first;
  while (end < tasks_.size() && (*tasks_[end].node)->region == derivative.region) ++end;
  // A node that picks from an outer tensor stays out, or each region would make a whole gradient.
  std::unordered_set<const Node*> inside;
  for (std::size_t index = end; index-- > first;) {
    const Node& node = **tasks_[index].node;
    if (!node.picks || lacks_values(index) || inside.contains(node.inputs.front().node.get())) {
      inside.insert(&node);
    }
  }

  std::set<Endpoint> known_exits;
  std::vector<Route> exit_routes;
  for (std::size_t index = first; index < end; ++index) {
    const Node& node = **tasks_[index].node;
    if (!inside.contains(&node)) continue;
    derivative.originals.emplace_back(*tasks_[index].node);
    for (std::uint32_t output = 0; output < node.outputs; ++output) {
      Tensor cotangent = std::move(sums_[tasks_[index].first_sum + output]);
      // It may be the caller's own, and be filled again before the new region has run.
      if (cotangent.defined() && cotangent.is_leaf() && !cotangent.is_sharded()) {
        cotangent = cotangent.clone();
      }
      if (cotangent.defined() || node.meets) {
        derivative.starts.push_back(
            {derivative.originals.size() - 1, output, std::move(cotangent)});
      }
      if (captures_.contains({node.identity, output})) {
        derivative.captures.emplace_back(node.identity, output);
      }
    }
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      const Edge& edge = node.inputs[input];
      const Route& way = route(index, input);
      if (!way.needed() || inside.contains(edge.node.get())) continue;
      if (!known_exits.insert(endpoint_of(edge)).second) continue;
      derivative.exits.push_back({edge, way.mean != nullptr ? *way.mean : Target()});
      exit_routes.push_back(way);
    }
  }
  // Copies of one node share its identity.
  std::vector<Result>& captures = derivative.captures;
  std::sort(captures.begin(), captures.end());
  captures.erase(std::unique(captures.begin(), captures.end()), captures.end());

  if (!derivative.starts.empty()) {
    const Scoped order(recording_order(), derivative.region->order() + 1);
    const std::vector<Tensor> gradients =
        Region::run([shared = std::make_shared<Derivative>(derivative)] { return (*shared)(); });
    auto gradient = gradients.begin();
    for (std::size_t i = 0; i < exit_routes.size(); ++i, ++gradient) {
      if (gradient->defined()) deliver(exit_routes[i], derivative.exits[i].edge, *gradient);
    }
    for (const Result& result : captures) add_captured(result, *gradient++);
  }
  for (std::size_t index = first; index < end; ++index) {
    inside.contains(tasks_[index].node->get()) ? finish_task(index) : run_task(index);
  }
  return end;
}

}  // namespace shardgrad::detail
