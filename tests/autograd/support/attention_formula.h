#pragma once

#include <cmath>

#include "tests/support/testing.h"

namespace testing {

/// Attention in plain ops, with every score held.
inline sg::Tensor attention_formula(const sg::Tensor& q, sg::Tensor k, sg::Tensor v,
                                    const sg::AttentionOptions& options) {
  if (options.enable_gqa) {
    const sg::Tensor heads = (sg::arange(q.size(1)) / (q.size(1) / k.size(1))).to(sg::DType::Int64);
    k = k.index_select(1, heads);
    v = v.index_select(1, heads);
  }
  sg::Tensor scores =
      q.matmul(k.transpose(-1, -2)) * options.scale.value_or(1 / std::sqrt(q.size(-1)));
  if (const sg::Tensor& mask = options.attn_mask; mask.defined()) {
    scores = mask.dtype() == sg::DType::Bool ? sg::where(mask, scores, -INFINITY) : scores + mask;
  }
  const sg::Tensor behind = sg::arange(q.size(-2)).unsqueeze(1) - sg::arange(k.size(-2));
  if (options.is_causal) scores = scores.masked_fill(behind < 0, -INFINITY);
  if (options.sliding_window) {
    scores = scores.masked_fill(behind.abs() >= *options.sliding_window, -INFINITY);
  }
  if (const sg::Tensor& ids = options.segment_ids; ids.defined()) {  // of which none comes back
    const sg::Tensor row = ids.to(q.device()).unsqueeze(-2).unsqueeze(-2);
    scores = scores.masked_fill(row != row.transpose(-1, -2), -INFINITY);
  }
  return sg::dropout(scores.softmax(-1), options.dropout_p).matmul(v);
}

}  // namespace testing
