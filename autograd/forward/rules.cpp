// An op's tangents come from its derivative, unless it has a quicker way.

#include "shardgrad/autograd/forward/rules.h"

#include <algorithm>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/ops/view.h"

namespace shardgrad::detail {
namespace {

/// A node for the op that is in no graph. It has saved what the inputs with tangents need.
std::shared_ptr<Node> loose_node(const Op& op, std::span<const Tensor> tangents) {
  std::shared_ptr<Node> node = Node::make(op.name);
  node->outputs = op.results.size();
  for (const Argument input : op.inputs) node->inputs.push_back(Edge::nowhere(*input.tensor));
  for (const Keep& item : op.keep) {
    if (item.is_number()) {
      node->save(**item.argument->number);
      continue;
    }
    bool needed = op.form.meets;
    for (std::size_t i = 0; i < tangents.size(); ++i) {
      needed = needed || (item.needed_for.has(i) && tangents[i].defined());
    }
    const Tensor& tensor = item.among(op.results);
    node->save(needed ? tensor : Tensor(), item.needed_for);
    if (needed && has_tangent(tensor)) {
      node->saved.back().tangents =
          std::make_shared<Tangents>(TensorAccess::impl(tensor)->tangents);
    }
  }
  return node;
}

/// A diagonal Jacobian is its own transpose, so the derivative takes a tangent as it takes a
/// cotangent.
Tensor by_symmetry(const Op& op, std::span<const Tensor> tangents) {
  const Tensor& result = op.results.front();
  const std::shared_ptr<Node> node = loose_node(op, tangents);
  std::fill(node->inputs.begin(), node->inputs.end(), Edge::nowhere(result));
  const PassOptions options{.retain_graph = true};
  Tensor sum;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) continue;
    std::vector<Sink> sinks(tangents.size());
    sinks[i].sum = &sum;
    const Tensor direction = expand(to(tangents[i], result.dtype()), result.shape());
    NodeContext context(options, node, {&direction, 1}, sinks);
    op.derivative(context);
  }
  return sum;
}

/// The derivative uᵀ J is linear in u, so pulling t back through it gives J t, whatever u is.
std::vector<Tensor> by_transposing(const Op& op, std::span<const Tensor> tangents) {
  std::vector<Tensor> cotangents;
  const std::shared_ptr<Node> source = Node::make(op.name);
  for (const Tensor& result : op.results) {
    const bool varies = result.defined() && is_floating(result.dtype());
    Node::attach(source, cotangents.emplace_back(varies ? repeated(0, result) : Tensor()));
  }
  std::vector<Tensor> gradients(tangents.size());
  {
    const Scoped recorded(this_thread.records, true);
    const Scoped unchecked(this_thread.detects_anomalies, false);  // no value is used
    std::vector<Sink> sinks(tangents.size());
    for (std::size_t i = 0; i < sinks.size(); ++i) {
      if (tangents[i].defined()) sinks[i].sum = &gradients[i];
    }
    const PassOptions options{.retain_graph = true, .create_graph = true, .for_graph_only = true};
    const std::shared_ptr<Node> node = loose_node(op, tangents);
    NodeContext context(options, node, cotangents, sinks);
    op.derivative(context);
  }
  Pass pass({.retain_graph = true,
             .create_graph = is_grad_enabled(),
             .of_all_ranks = op.form.meets,
             .within_op = true});
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].defined()) pass.start_at(std::exchange(gradients[i], {}), tangents[i]);
  }
  for (const Tensor& cotangent : cotangents) {
    if (cotangent.defined()) pass.capture(cotangent);
  }
  pass.run();
  for (Tensor& cotangent : cotangents) {
    if (cotangent.defined()) cotangent = pass.captured(cotangent);
  }
  return cotangents;
}

std::vector<Tensor> by_form(const Op& op, std::span<const Tensor> tangents) {
  if (op.form.linear) return {(*op.form.linear)(tangents.front())};
  if (op.form.tangents) return (*op.form.tangents)(tangents);
  return op.is_diagonal() ? std::vector{by_symmetry(op, tangents)} : by_transposing(op, tangents);
}

}  // namespace

std::vector<Tensor> tangents_of(const Op& op, std::span<const Tensor> tangents) {
  if (!op.form.meets) {
    const auto defined = [](const Tensor& tangent) { return tangent.defined(); };
    return std::any_of(tangents.begin(), tangents.end(), defined)
               ? by_form(op, tangents)
               : std::vector<Tensor>(op.results.size());
  }
  // Another rank may have one where this has none, and all must make the same meetings.
  std::vector<Tensor> complete(tangents.begin(), tangents.end());
  for (std::size_t i = 0; i < complete.size() && !op.form.tangents; ++i) {
    const Tensor& input = *op.inputs[i].tensor;
    if (!complete[i].defined() && input.defined()) complete[i] = repeated(0, input);
  }
  return by_form(op, complete);
}

void push_tangents(const Op& op) {
  for (const Level* level : flowing_levels()) {
    std::vector<Tensor> tangents;
    bool any = op.form.meets;
    for (const Argument input : op.inputs) {
      const Tangent* tangent = tangent_at(*input.tensor, *level);
      tangents.push_back(tangent != nullptr ? tangent->first : Tensor());
      any = any || tangent != nullptr;
    }
    if (!any) continue;
    const WithinLevel within(*level);
    std::vector<Tangent> pushed;
    if (level->directions) {
      pushed = laplacians_of(op, *level);
    } else {
      for (const Tensor& tangent : tangents_of(op, tangents)) {
        pushed.push_back({level->id, tangent});
      }
    }
    for (std::size_t i = 0; i < pushed.size(); ++i) set_tangent(op.results[i], pushed[i]);
  }
}

}  // namespace shardgrad::detail
