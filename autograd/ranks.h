#pragma once

#include <cstdint>
#include <memory>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

class World;
namespace detail {
class GradientOwners;
struct Peers;
}  // namespace detail

/// How `all_reduce` combines the ranks' tensors.
enum class ReduceOp : std::uint8_t { Sum, Mean, Max, Min };

/// A *team*: the ranks that work on one batch or one sequence together. By default that is this
/// rank alone. A `World` converts to all of its ranks, and `World::team` divides them:
///
///     sg::nn::BatchNorm2d norm(64, {.across = world});
///     sg::scaled_dot_product_attention(q, k, v, {.across = world.team(4)});
///
/// Each collective below is a meeting of the whole World, so all teams make the same calls, though
/// each with shapes of its own. So is its derivative, at any order and in forward mode. A
/// `checkpoint` keeps none of their results, and makes the calls again.
class Ranks {
 public:
  /// This rank alone.
  Ranks() = default;

  /// This rank's place in the team, from 0.
  int rank() const;
  /// How many ranks the team has.
  int size() const { return size_; }

  /// This rank's run of x along a dimension, as a view. The runs follow each other, and their
  /// lengths differ by 1 at most. It is no meeting.
  [[nodiscard]] Tensor share(const Tensor& x, std::int64_t dim) const;

  /// The team's tensors, all of one shape and type, combined into a new one.
  [[nodiscard]] Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::Sum) const;
  /// The team's tensors, as [size, ...].
  [[nodiscard]] Tensor all_gather(const Tensor& x) const;
  /// For tensors of [size, ...], the sum of each rank's `x[rank()]`.
  [[nodiscard]] Tensor reduce_scatter(const Tensor& x) const;
  /// For tensors of [size, ...], each rank's `x[rank()]`, as [size, ...].
  [[nodiscard]] Tensor all_to_all(const Tensor& x) const;

  /// `all_reduce` for a small statistic, which a `checkpoint` keeps.
  Tensor sum(const Tensor& own) const;

 private:
  friend class World;
  friend struct detail::Peers;
  Ranks(std::shared_ptr<detail::GradientOwners> job, int size)
      : job_(std::move(job)), size_(size) {}

  std::shared_ptr<detail::GradientOwners> job_;
  int size_ = 1;
};

}  // namespace shardgrad
