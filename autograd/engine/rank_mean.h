#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/engine/node.h"
#include "shardgrad/autograd/forward/level.h"

namespace shardgrad::detail {

/// Means over ranks of tensors, which come out sharded. They are differentiable in the modes in
/// which it was opened. Each is aligned with its model, or undefined if no rank added to it.
class RankMean : Immovable {
 public:
  /// Meets, and then takes terms from any rank at any time.
  static std::unique_ptr<RankMean> open(GradientOwners& owners, Meeting entry,
                                        std::vector<Array> models);
  /// Opens one, lets `work` add this rank's terms, and closes it. If `work` throws on any rank, all
  /// throw.
  static std::vector<Tensor> compute(GradientOwners& owners, const Meeting& entry,
                                     std::vector<Array> models, FunctionRef<void(RankMean&)> work);

  void add(std::size_t i, const Tensor& term);
  /// Adds a term that has no graph.
  void add(std::size_t i, Addend term) { owners_.contribute(sums_[i], term); }
  /// Adds a term that is sharded like its model, and that every rank adds.
  void add_sharded(std::size_t i, const Tensor& term) { sharded_terms_[i].push_back(term); }
  GradientOwners& owners() const { return owners_; }
  const Array& sum(std::size_t i) const { return sums_[i]; }
  /// The means. It follows a meeting on tensors, which has completed the sums.
  std::vector<Tensor> close();

 private:
  RankMean(GradientOwners& owners, std::vector<Array> models);
  void record(const std::vector<Tensor>& means);

  GradientOwners& owners_;
  std::vector<Array> sums_;
  // The terms' graphs are kept, but not their values, which would be the whole model.
  std::vector<Edge> terms_;
  std::vector<std::size_t> sum_of_term_;
  std::vector<std::vector<Tensor>> sharded_terms_;
  /// The mean of the terms' tangents, at each level.
  std::vector<std::pair<const Level*, std::unique_ptr<RankMean>>> tangents_;
};

}  // namespace shardgrad::detail
