#pragma once

#include <unordered_map>

#include "shardgrad/autograd/engine/pass.h"

namespace shardgrad::detail {

/// The inputs of a `grad`, of which the job's get the mean of the ranks' gradients, and the rest
/// this rank's own. origin.h says which are which.
class AveragedInputs : Immovable {
 public:
  /// Throws for an input that could be either, unless `reduce` is given.
  AveragedInputs(const std::vector<Tensor>& inputs, std::optional<bool> reduce);

  /// Whether any gets a mean, so that all ranks take part.
  bool any() const { return job_ != nullptr; }

  /// Over how many ranks each input's mean is, which is 1 for its own. Nothing if they differ.
  std::optional<int> ranks() const;
  /// Runs the pass, once `start` has given it its outputs. An unused input's gradient is undefined.
  std::vector<Tensor> gradients(Pass& pass, bool create_graph, FunctionRef<void()> start) const;

 private:
  void join(GradientOwners& job);
  void add(std::size_t position, std::optional<bool> reduce);
  Meeting entry() const;

  const std::vector<Tensor>& inputs_;
  GradientOwners* job_ = nullptr;
  /// The sharded parameters, each once. Their means are sharded too.
  std::vector<Array> models_;
  std::unordered_map<const TensorImpl*, std::size_t> sum_of_;
  /// The positions of the inputs whose means are whole, and those that the ranks must have alike.
  std::vector<std::size_t> whole_;
  std::vector<Array> compared_;
};

/// Throws if a leaf's `grad()`, which is this rank's own, could be taken for the job's.
void check_gradient_is_own(const TensorImpl& leaf);

}  // namespace shardgrad::detail
