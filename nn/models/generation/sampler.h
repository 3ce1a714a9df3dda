#pragma once

#include "shardgrad/autograd/generator.h"
#include "shardgrad/nn/models/causal_lm.h"

namespace shardgrad::detail {

/// Chooses tokens by temperature, then top-k, then top-p, which is transformers' order.
class Sampler {
 public:
  /// Throws for options that are out of range.
  explicit Sampler(const models::GenerateOptions& options);

  /// From logits of [vocabulary].
  std::int64_t draw(const Tensor& logits);

 private:
  /// The tokens that top-k and top-p leave, the likeliest first.
  Tensor candidates(const Tensor& logits) const;

  double temperature_;
  std::int64_t top_k_;
  double top_p_;
  std::optional<Generator> generator_;
};

}  // namespace shardgrad::detail
