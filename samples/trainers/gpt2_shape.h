#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace samples {

/// The sizes of a new GPT-2. The defaults are the original's.
struct Gpt2Shape {
  std::int64_t vocabulary = 50257, context = 1024, layers = 12, width = 768, heads = 12;

  /// Its config.json. It has no special tokens, which would otherwise be GPT-2's 50256.
  std::string json() const {
    return fmt::format(
        R"({{"model_type": "gpt2", "vocab_size": {}, "n_positions": {}, "n_layer": {}, )"
        R"("n_embd": {}, "n_head": {}, "bos_token_id": null, "eos_token_id": null}})",
        vocabulary, context, layers, width, heads);
  }
};

}  // namespace samples
