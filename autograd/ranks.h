#pragma once

#include <memory>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

class World;

namespace detail {
class GradientOwners;
}

/// The ranks whose samples an op counts as one batch. By default that is this rank alone, and a
/// `World` converts to all of its ranks:
///
///     sg::nn::BatchNorm2d norm(64, {.across = world});
class Ranks {
 public:
  /// This rank alone.
  Ranks() = default;

  /// The sum of these ranks' tensors. For a World it is `all_reduce`, and so a meeting.
  Tensor sum(const Tensor& own) const;

 private:
  friend class World;
  friend class detail::GradientOwners;
  explicit Ranks(std::shared_ptr<detail::GradientOwners> peers) : peers_(std::move(peers)) {}

  std::shared_ptr<detail::GradientOwners> peers_;
};

}  // namespace shardgrad
