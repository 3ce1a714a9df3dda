#pragma once

#include <span>
#include <vector>

#include "shardgrad/nn/models/networks/decoder.h"

namespace shardgrad::detail {

/// Texts that a decoder has read, each a row of its caches. Padding comes before the shorter ones,
/// so that all end in the same column.
class CachedBatch {
 public:
  using Ids = std::vector<std::int64_t>;

  /// Reads the texts, packed into one row so that padding costs nothing.
  CachedBatch(const Decoder& decoder, const std::vector<std::span<const std::int64_t>>& texts);

  /// The logits of each row's next token: [rows, vocabulary].
  const Tensor& logits() const { return logits_; }
  /// How many tokens a row has read.
  std::int64_t length(std::size_t row) const { return lengths_[row]; }
  /// Keeps only some rows, in their order, and reads a token for each.
  void advance(const Ids& rows, const Ids& tokens);

 private:
  Tensor on_device(const Ids& values, const Dims& shape) const;
  Tensor read(const Ids& tokens, const Ids& places, const Dims& shape, const Tensor& keys);

  const Decoder& decoder_;
  std::vector<KvCache> caches_;
  Ids lengths_;
  Tensor logits_;
};

}  // namespace shardgrad::detail
