#pragma once

#include <shardgrad/models.h>

#include <span>

#include "corpus/token_file.h"

namespace samples {

namespace sg = shardgrad;

/// A row of a batch.
struct Sequence {
  std::span<const Token> ids;
  std::int64_t given = 1;  ///< How many of the first ids the model is not asked to predict.

  /// How many ids count towards the loss.
  std::int64_t counted() const { return std::ssize(ids) - given; }
};

/// How many ids of all the rows count.
std::int64_t counted(std::span<const Sequence> rows);

/// The sum of the cross entropies of the ids that count, over `divisor`.
///
/// For each row it adds `penalty` times the squared norm of the gradient of that row's mean cross
/// entropy for its input embeddings. So any split of a batch adds up to the whole.
sg::Tensor summed_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                       double divisor = 1, double penalty = 0);

/// The same loss with no penalty, whose derivatives are exact for every parameter. As in
/// transformers, those of `summed_loss` take the padding token's vector for a constant, even in the
/// middle of a text.
sg::Tensor exact_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                      double divisor = 1);

}  // namespace samples
