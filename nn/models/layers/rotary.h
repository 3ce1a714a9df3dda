#pragma once

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/nn/models/folder/settings.h"

namespace shardgrad::detail {

/// Rotary positions. The frequencies are no buffer, which `Module::to(BFloat16)` would round.
class Rotary {
 public:
  /// What `rotate` takes, each of [positions, width / 2].
  struct Angles {
    Tensor cosines, sines;
  };

  /// From a config.json, for heads of this width.
  Rotary(const Settings& settings, std::int64_t width, std::int64_t context);

  /// For x of [batch, positions, ...], whose positions start at `first`. Like transformers, it
  /// computes the angles in float32.
  Angles angles(const Tensor& x, std::int64_t first) const;

 private:
  std::vector<float> frequencies_;
};

}  // namespace shardgrad::detail
