#include "shardgrad/nn/models/layers/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::vector<float> plain_frequencies(double theta, std::int64_t width) {
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(width);
    frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return frequencies;
}

/// YaRN slows the waves that made few turns in the first context, by a ramp over their index.
void stretch_by_ramp(std::vector<float>& frequencies, const Settings& rope, double theta,
                     double context, double factor) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto index_with = [&](const char* key, double usual) {
    const double turns = rope.number(key, 0) == 0 ? usual : rope.positive(key, usual);
    return pairs * std::log(context / (2 * std::numbers::pi * turns)) / std::log(theta);
  };
  const double fast = index_with("beta_fast", 32);
  const double slow = index_with("beta_slow", 1);
  const bool whole = rope.flag("truncate", true);
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, 2 * pairs - 1);
  for (double index = 0; float& frequency : frequencies) {
    const double slowed = std::clamp((index++ - low) / (high == low ? 1e-3 : high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (slowed / factor + 1 - slowed));
  }
}

double yarn_gain(const Settings& rope, double factor) {
  const auto gain = [=](double weight) {
    return 1 + weight * std::log(std::max(factor, 1.0)) / 10;
  };
  const double upper = rope.number("mscale", 0);
  const double lower = rope.number("mscale_all_dim", 0);
  return rope.positive("attention_factor",
                       upper != 0 && lower != 0 ? gain(upper) / gain(lower) : gain(1));
}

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

Rotary::Rotary(const Settings& settings, std::int64_t width, std::int64_t stated_context)
    : width_(width), stated_context_(stated_context), context_(stated_context) {
  if (width % 2 != 0) {
    fail("{}: the heads are {} wide, and rotary positions need pairs", settings.source(), width);
  }
  const Settings rope =
      settings.section(settings.is_in_use("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Settings& place : {settings, rope}) place.require("partial_rotary_factor", 1.0);
  for (const char* kind : {"full_attention", "sliding_attention"}) rope.require(kind, nullptr);

  theta_ = rope.positive("rope_theta", settings.positive("rope_theta", 10'000));
  frequencies_ = plain_frequencies(theta_, width);

  const std::string type = rope.one_of(rope.has("rope_type") ? "rope_type" : "type",
                                       {"default", "linear", "dynamic", "yarn", "llama3"});
  if (type == "default") return;
  constexpr const char* kFirst = "original_max_position_embeddings";
  const auto stated = static_cast<double>(stated_context);
  const auto first = static_cast<double>(settings.size(kFirst, rope.size(kFirst, stated_context)));
  if (type == "llama3") {
    stretch_long_waves(frequencies_, rope, first);
    return;
  }
  const double factor = rope.positive("factor", type == "yarn" ? stated / first : 0);
  if (type == "linear") {
    for (float& frequency : frequencies_) frequency /= static_cast<float>(factor);
  } else if (type == "dynamic") {
    dynamic_factor_ = factor;
  } else {
    stretch_by_ramp(frequencies_, rope, theta_, first, factor);
    gain_ = yarn_gain(rope, factor);
  }
  const double stretched = factor * (type == "yarn" ? first : stated);
  context_ = static_cast<std::int64_t>(std::clamp<double>(stretched, stated, kMostSize));
}

std::vector<float> Rotary::frequencies_up_to(std::int64_t extent) const {
  if (!dynamic_factor_ || extent <= stated_context_) return frequencies_;
  const double excess =
      static_cast<double>(extent - stated_context_) / static_cast<double>(stated_context_);
  const auto width = static_cast<double>(width_);
  return plain_frequencies(theta_ * std::pow(1 + *dynamic_factor_ * excess, width / (width - 2)),
                           width_);
}

Rotary::Angles Rotary::angles(const Tensor& x, const Tensor& places,
                              const std::vector<std::int64_t>& extents) const {
  std::vector<float> row = frequencies_up_to(extents.empty() ? 0 : extents[0]), frequencies = row;
  Dims shape{width_ / 2};
  if (dynamic_factor_ && extents.size() > 1) {
    shape = places.shape();
    shape.push_back(width_ / 2);
    for (std::size_t i = 1; i < extents.size(); ++i) {
      if (extents[i] != extents[i - 1]) row = frequencies_up_to(extents[i]);
      frequencies.insert(frequencies.end(), row.begin(), row.end());
    }
  }
  const Tensor angles = places.to(DType::Float32).unsqueeze(-1) *
                        from_vector(frequencies, shape, {.device = x.device()});
  const auto finished = [&](const Tensor& wave) {
    return (gain_ == 1 ? wave : wave * gain_).to(x.dtype());
  };
  return {finished(angles.cos()), finished(angles.sin())};
}

}  // namespace shardgrad::detail
