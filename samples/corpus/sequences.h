#pragma once

#include <shardgrad/models.h>

#include <algorithm>
#include <span>

#include "corpus/token_file.h"
#include "job/loss.h"

namespace samples {

namespace sg = shardgrad;

/// A row of a batch.
struct Sequence {
  std::span<const Token> ids;
  std::int64_t given = 1;  ///< How many of the first ids the model is not asked to predict.

  /// How many of them the model reads.
  std::int64_t inputs() const { return std::ssize(ids) - 1; }
  /// How many count towards the loss.
  std::int64_t counted() const {
    return std::count_if(ids.begin() + given, ids.end(), [](Token id) { return id >= 0; });
  }
};

/// How many ids of all the rows count.
std::int64_t counted(std::span<const Sequence> rows);

/// How `summed_loss` is made up.
struct LossOptions {
  double divisor = 1;
  double penalty = 0;
  /// Whether rows of unequal lengths are packed into one, or else padded.
  bool packs = true;
};

/// The sum of the cross entropies of the ids that count, over `divisor`.
///
/// For each row it adds `penalty` times the squared norm of the gradient of that row's mean cross
/// entropy for its input embeddings. So any split of a batch adds up to the whole. If the
/// model has a team, each of its ranks passes the same rows, which may be none.
Loss summed_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                 const LossOptions& options = {});

/// The same loss with no penalty, whose derivatives are exact for every parameter. As in
/// transformers, those of `summed_loss` take the padding token's vector for a constant, even in the
/// middle of a text.
sg::Tensor exact_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                      double divisor = 1);

}  // namespace samples
