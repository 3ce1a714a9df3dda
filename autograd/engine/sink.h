#pragma once

#include "shardgrad/autograd/engine/node.h"

namespace shardgrad::detail {

class RankMean;

/// Where a pass sums the gradients that come along one edge: in a tensor, in a mean over ranks, in
/// the edge's leaf, or nowhere.
struct Sink {
  Tensor* sum = nullptr;
  /// Which sum of the mean it is. A replay has no `mean`, and drops the gradient.
  std::optional<std::size_t> index{};
  RankMean* mean = nullptr;
  bool leaf = false;

  bool needed() const { return sum != nullptr || index || leaf; }
  /// Broadcasting and promotion are undone here.
  void add(const Edge& edge, const Tensor& gradient) const;
  void write(const Edge& edge, Addend gradient) const;
};

/// Whether nothing else can see the tensor's storage, so that it may be added to or kept.
bool unseen(const Tensor& tensor);
/// The same, and the tensor is the whole of it.
bool unshared(const Tensor& tensor);
/// Records that `total` is a + b.
Tensor record_sum(Array total, const Tensor& a, const Tensor& b);

}  // namespace shardgrad::detail
