#include "shardgrad/nn/models/generation/sampler.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/ops/sort.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Sampler::Sampler(const models::GenerateOptions& options)
    : temperature_(options.temperature), top_k_(options.top_k), top_p_(options.top_p) {
  if (options.seed) generator_ = Generator{*options.seed};
  if (!is_finite(temperature_) || temperature_ < 0) {
    fail("generate: the temperature is {}, and must be 0 or more", temperature_);
  }
  if (top_k_ < 0) fail("generate: top_k is {}, and must be 0 or more", top_k_);
  if (!(top_p_ > 0 && top_p_ <= 1)) {
    fail("generate: top_p is {}, and must be above 0 and at most 1", top_p_);
  }
}

std::int64_t Sampler::draw(const Tensor& logits) {
  const Tensor wide = logits.to(DType::Float64);
  if (!isfinite(wide.sum()).item<bool>()) fail("generate: the model's logits are not finite");
  if (temperature_ == 0) return wide.argmax().item<std::int64_t>();
  // Adding Gumbel noise makes the largest logit a draw from their softmax.
  const Tensor noise =
      -log(-log(rand_like(wide, {.generator = generator_ ? &*generator_ : nullptr})));
  const Tensor scores = wide + temperature_ * noise;
  if (top_k_ == 0 && top_p_ == 1) return scores.argmax().item<std::int64_t>();
  const Tensor kept = candidates(wide);
  return kept[scores.index_select(0, kept).argmax().item<std::int64_t>()].item<std::int64_t>();
}

Tensor Sampler::candidates(const Tensor& logits) const {
  const std::int64_t all = logits.numel();
  const TopK best = topk(logits, top_k_ == 0 ? all : std::min(top_k_, all));
  if (top_p_ == 1) return best.indices;
  const Tensor shares = ((best.values - best.values[0]) / temperature_).softmax(0);
  std::int64_t count = 0;
  for (double sum = 0; const double share : shares.to_vector<double>()) {
    if (sum >= top_p_) break;
    sum += share;
    ++count;
  }
  return best.indices.slice(0, 0, count);
}

}  // namespace shardgrad::detail
