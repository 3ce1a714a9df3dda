#pragma once

#include <functional>
#include <string_view>

#include "models/pretrained.h"

namespace samples {

/// How `continue_text` chooses tokens.
struct SamplingOptions {
  std::int64_t tokens = 100;  ///< The most to draw. The end-of-text token stops it sooner.
  double temperature = 1;     ///< 0 takes the likeliest token.
  std::uint64_t seed = 0;
};

/// Passes on the text that follows `prompt`, as it comes, in valid UTF-8.
///
/// Whenever the context is full, its older half is forgotten. Any one rank may call this.
void continue_text(const Gpt& model, const GptSource& source, std::string_view prompt,
                   const SamplingOptions& options,
                   const std::function<void(std::string_view)>& take);

}  // namespace samples
