#pragma once

#include "shardgrad/autograd/ops/cross_entropy.h"

/// What the two cross entropies are made of.
namespace shardgrad::detail {

/// Throws, naming `op`, unless the options suit this many classes.
void check_options(const char* op, const CrossEntropyOptions& options, std::int64_t classes);

/// The loss of each row of [rows, classes], in float32 for bfloat16.
Tensor row_losses(const Tensor& logits, const Tensor& labels, std::int64_t ignore_index);

/// The mean that belongs to a sum of losses against a vector of labels.
Tensor mean_by_labels(const Tensor& total, const Tensor& labels,
                      const CrossEntropyOptions& options);

/// `linear_cross_entropy`, with blocks of up to this many logits, or else of one row.
Tensor cross_entropy_by_blocks(const Tensor& hidden, const Tensor& weight, const Tensor& target,
                               const CrossEntropyOptions& options, std::int64_t block);

}  // namespace shardgrad::detail
