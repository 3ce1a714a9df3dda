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
  TensorImpl* leaf = nullptr;
  /// Whether the pass leaves this gradient for its caller to compute.
  bool deferred = false;

  bool needed() const { return sum != nullptr || index || leaf != nullptr; }
  /// Broadcasting and promotion are undone here.
  void add(const Edge& edge, const Tensor& gradient) const;
  void write(const Edge& edge, Addend gradient) const;
  /// As `NodeContext::give_sharded`.
  void add_sharded(const Edge& edge, const Tensor& gradient) const;
};

/// Whether nothing else can see the tensor's storage, so that it may be added to or kept.
bool unseen(const Tensor& tensor);
/// The same, and the tensor is the whole of it.
bool unshared(const Tensor& tensor);
/// Undoes broadcasting.
Tensor sum_to(const Tensor& gradient, const Dims& shape);
/// a + b, where an undefined tensor stands for zeros.
Tensor sum_or_either(const Tensor& a, const Tensor& b);
/// Records that `total` is a + b.
Tensor record_sum(Array total, const Tensor& a, const Tensor& b);

}  // namespace shardgrad::detail
