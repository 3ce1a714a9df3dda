#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/per_sample/sample_graph.h"

namespace shardgrad::detail {

/// A node that uses shared tensors, as a pass found it. It keeps what their gradients need, which
/// has the size of activations, and computes them later: for one sample, or for a weighted sum.
class Postponed {
 public:
  Postponed(const SampleGraph& graph, const Node& node, const Node& runner,
            std::span<const Tensor> cotangents);

  const Edge& input(std::size_t i) const { return node_->inputs[i]; }
  /// Adds one sample's gradient of an input to `sum`.
  void add_gradient(std::size_t input, std::int64_t sample, Tensor& sum) const;
  /// Has the pass take every sample's gradients, each times its factor.
  void start(Pass& pass, const Tensor& factors) &&;

  /// a and b, of [samples, rows, ...], for an input whose gradient for a sample is aᵀ b. For a
  /// vector, a is undefined and stands for ones. Nothing if it has no such form.
  std::optional<std::pair<Tensor, Tensor>> factored(std::size_t input) const;

 private:
  std::shared_ptr<Node> node_;
  std::vector<Tensor> cotangents_;
  std::vector<Samples> samples_;
};

}  // namespace shardgrad::detail
