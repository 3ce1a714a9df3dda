#include "shardgrad/nn/models/layers/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// Llama 3 slows the waves that were longer than its first context, and leaves short ones alone.
void stretch_long_waves(std::vector<float>& frequencies, const Settings& rope, double context) {
  const double factor = rope.positive("factor", 0);
  const double low = rope.positive("low_freq_factor", 0);
  const double high = rope.positive("high_freq_factor", 0);
  if (high <= low) rope.refuse("high_freq_factor", "and must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const double waves = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((waves - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * ((1 - kept) / factor + kept));
  }
}

}  // namespace

Rotary::Rotary(const Settings& settings, std::int64_t width, std::int64_t context) {
  if (width % 2 != 0) {
    fail("{}: the heads are {} wide, and rotary positions need pairs", settings.source(), width);
  }
  const Settings rope =
      settings.section(settings.is_in_use("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Settings& place : {settings, rope}) place.require("partial_rotary_factor", 1.0);
  for (const char* kind : {"full_attention", "sliding_attention"}) rope.require(kind, nullptr);

  const double theta = rope.positive("rope_theta", settings.positive("rope_theta", 10'000));
  for (std::int64_t i = 0; i < width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(width);
    frequencies_.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const std::string type =
      rope.one_of(rope.has("rope_type") ? "rope_type" : "type", {"default", "linear", "llama3"});
  if (type == "linear") {
    const auto factor = static_cast<float>(rope.positive("factor", 0));
    for (float& frequency : frequencies_) frequency /= factor;
  } else if (type == "llama3") {
    constexpr const char* kFirst = "original_max_position_embeddings";
    const std::int64_t first = settings.size(kFirst, rope.size(kFirst, context));
    stretch_long_waves(frequencies_, rope, static_cast<double>(first));
  }
}

Rotary::Angles Rotary::angles(const Tensor& x, std::int64_t first) const {
  const TensorOptions single{.dtype = DType::Float32, .device = x.device()};
  const Tensor angles = arange(first, first + x.size(1), 1, single).unsqueeze(1) *
                        from_vector(frequencies_, frequencies_.size(), single);
  return {angles.cos().to(x.dtype()), angles.sin().to(x.dtype())};
}

}  // namespace shardgrad::detail
