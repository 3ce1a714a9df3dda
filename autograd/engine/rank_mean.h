#pragma once

#include "shardgrad/autograd/engine/node.h"

namespace shardgrad::detail {

/// Means over ranks of tensors, which come out sharded, and differentiable if they are recorded.
class RankMean : Immovable {
 public:
  /// Meets, lets `work` add this rank's terms, and meets again. If `work` throws on any rank, all
  /// throw. Each result is aligned with its model, or undefined if no rank added to it.
  static std::vector<Tensor> compute(GradientOwners& owners, Meeting entry,
                                     const std::vector<Array>& models, bool create_graph,
                                     FunctionRef<void(RankMean&)> work);

  void add(std::size_t i, const Tensor& term);
  /// Adds a term that has no graph.
  void add(std::size_t i, Addend term) { owners_.contribute(sums_[i], term); }
  const Array& sum(std::size_t i) const { return sums_[i]; }

 private:
  RankMean(GradientOwners& owners, const std::vector<Array>& models)
      : owners_(owners), sums_(owners.allocate_sums(models)) {}

  void record(const std::vector<Array>& models, const std::vector<Tensor>& means);

  GradientOwners& owners_;
  std::vector<Array> sums_;
  // The terms' graphs are kept, but not their values, which would be the whole model.
  std::vector<Edge> terms_;
  std::vector<std::size_t> sum_of_term_;
};

}  // namespace shardgrad::detail
