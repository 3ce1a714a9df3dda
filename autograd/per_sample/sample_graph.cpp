#include "shardgrad/autograd/per_sample/sample_graph.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

SampleGraph::SampleGraph(const char* op, const Tensor& losses,
                         const std::vector<Tensor>& parameters)
    : op_(op), count_(losses.numel()) {
  for (const Tensor& parameter : parameters) {
    const Edge edge = Edge::to(parameter);
    if (edge) parameters_.emplace(endpoint_of(edge), edge);
  }
  const Node& root = *Edge::to(losses).node;
  nodes_[root.sequence] = {.node = &root, .results = {{0, {{count_, 1}, losses.shape()}}}};
  walk_graph(root, [&](const Edge& edge) {
    if (!edge.node || parameters_.contains(endpoint_of(edge))) return false;
    nodes_[edge.node->sequence].node = edge.node.get();
    return true;
  });
  for (auto& [sequence, facts] : nodes_) {
    const std::vector<Edge>& inputs = facts.node->inputs;
    facts.leads_to_parameter =
        std::any_of(inputs.begin(), inputs.end(), [&](const Edge& edge) { return matters(edge); });
  }
  // A sample must not reach another's loss before the parameters either.
  for (auto facts = nodes_.rbegin(); facts != nodes_.rend(); ++facts) follow(facts->second);
  form_groups();
}

bool SampleGraph::matters(const Edge& edge) const {
  if (parameters_.contains(endpoint_of(edge))) return true;
  return edge.node && nodes_.at(edge.node->sequence).leads_to_parameter;
}

void SampleGraph::fail_mixing(const Node& node) const {
  fail(
      "{}: the samples may mix in {}; each loss must come from its own sample alone, so use "
      "layer_norm or group_norm for batch_norm, and sum over no dimension that has the samples",
      op_, node.name);
}

Samples SampleGraph::samples_before(const Facts& facts, std::size_t input) const {
  const Node& node = *facts.node;
  if (count_ == 1) return {1, 1};
  const bool is_weight = node.footprint.is_weight(input);
  std::optional<Samples> found;
  for (const auto& [output, result] : facts.results) {
    const std::optional<Samples> there = result.samples.before(
        node.footprint, result.shape, is_weight ? Dims() : node.inputs[input].shape);
    if (!there || found.value_or(*there) != *there) fail_mixing(node);
    found = there;
  }
  return found.value_or(Samples{count_, 0});
}

void SampleGraph::follow(Facts& facts) {
  const Node& node = *facts.node;
  if (facts.results.empty() && !facts.leads_to_parameter) return;
  recomputes_ = recomputes_ || (node.recomputer && facts.leads_to_parameter);
  if (!node.outlines.empty()) {
    fail("{}: the losses come from an op on sharded Parameters; pass its results as the parameters",
         op_);
  }
  if (node.meets || (facts.shared && !facts.results.empty())) fail_mixing(node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Edge& edge = node.inputs[i];
    if (!edge) continue;
    const Samples samples = facts.shared ? Samples{count_, 0} : samples_before(facts, i);
    const bool is_parameter = parameters_.contains(endpoint_of(edge));
    if (!facts.shared && matters(edge) && (is_parameter || samples.stride == 0)) {
      facts.groups[i] = 0;
    }
    if (is_parameter || !edge.node) continue;
    Facts& source = nodes_.at(edge.node->sequence);
    if (samples.stride == 0) {
      source.shared = true;
    } else if (source.results.try_emplace(edge.output, Result{samples, edge.shape})
                   .first->second.samples != samples) {
      fail_mixing(node);
    }
  }
}

void SampleGraph::form_groups() {
  // Each parameter and each shared node points to another of its group, or to itself.
  std::map<Endpoint, Endpoint> next;
  const auto leader = [&](Endpoint member) {
    for (Endpoint above; (above = next.try_emplace(member, member).first->second) != member;) {
      member = next[member] = next[above];
    }
    return member;
  };
  const auto member_of = [&](const Edge& edge) {
    const Endpoint end = endpoint_of(edge);
    return parameters_.contains(end) ? end : Endpoint(end.first, UINT32_MAX);
  };
  for (const auto& [sequence, facts] : nodes_) {
    for (const Edge& edge : facts.node->inputs) {
      if (!facts.shared || !matters(edge)) continue;
      const Endpoint joined = leader({facts.node, UINT32_MAX});
      next[leader(member_of(edge))] = joined;
    }
  }
  std::map<Endpoint, std::size_t> numbers;
  std::set<Endpoint> listed;
  for (auto& [sequence, facts] : nodes_) {
    for (std::size_t i = 0; i < facts.node->inputs.size(); ++i) {
      const Edge& edge = facts.node->inputs[i];
      const bool is_use = facts.groups.contains(i);
      if (!is_use && !(facts.shared && matters(edge))) continue;
      const std::size_t group =
          numbers.try_emplace(leader(member_of(edge)), groups_.size()).first->second;
      if (group == groups_.size()) groups_.emplace_back();
      if (is_use) ++groups_[facts.groups[i] = group].uses;
      if (parameters_.contains(endpoint_of(edge)) && listed.insert(endpoint_of(edge)).second) {
        groups_[group].parameters.push_back(edge);
      }
    }
  }
}

std::optional<std::size_t> SampleGraph::group_of(const Node& node, std::size_t input) const {
  const auto facts = nodes_.find(node.sequence);
  if (facts == nodes_.end() || !facts->second.groups.contains(input)) return {};
  return facts->second.groups.at(input);
}

Samples SampleGraph::samples_in(const Node& node, std::size_t output) const {
  return nodes_.at(node.sequence).results.at(output).samples;
}

}  // namespace shardgrad::detail
