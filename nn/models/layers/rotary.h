#pragma once

#include <optional>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/nn/models/folder/settings.h"

namespace shardgrad::detail {

/// Rotary positions. The frequencies are no buffer, which `Module::to(BFloat16)` would round.
class Rotary {
 public:
  /// What `rotate` takes, each of [..., positions, width / 2].
  struct Angles {
    Tensor cosines, sines;
  };

  /// From a config.json, for heads of this width and its `max_position_embeddings`.
  Rotary(const Settings& settings, std::int64_t width, std::int64_t stated_context);

  /// The most positions, once scaling has stretched the context.
  std::int64_t context() const { return context_; }
  /// For these places of x. `extents` has how far the text of each goes, or one number for all.
  /// Like transformers, it computes the angles in float32.
  Angles angles(const Tensor& x, const Tensor& places,
                const std::vector<std::int64_t>& extents) const;

 private:
  /// The frequencies for a text that goes so far.
  std::vector<float> frequencies_up_to(std::int64_t extent) const;

  std::int64_t width_, stated_context_, context_;
  double theta_ = 0;
  std::vector<float> frequencies_;
  /// Dynamic scaling slows the waves as the text grows past the stated context.
  std::optional<double> dynamic_factor_;
  /// YaRN makes the queries and the keys longer by this.
  double gain_ = 1;
};

}  // namespace shardgrad::detail
