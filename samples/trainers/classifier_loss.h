#pragma once

#include <shardgrad/models.h>
#include "job/loss.h"

namespace samples {

namespace sg = shardgrad;

/// Rows of a classifier's data.
struct LabelledBatch {
  sg::Tensor ids;     ///< [batch, positions].
  sg::Tensor mask;    ///< False at padding; undefined if there is none.
  sg::Tensor labels;  ///< [batch], int64.
  sg::Tensor scales;  ///< [batch]: where between zero and each row the penalty is taken.
};

/// How `classifier_loss` is made up.
struct ClassifierLossOptions {
  double penalty = 0;           ///< The weight of the gradient penalty.
  bool softmax = false;         ///< Cross entropy over all logits, in place of BCE on logit 1.
  bool spares_logit_0 = false;  ///< Whether the penalty leaves it out, so that nothing trains it.
};

/// The mean loss of a batch, plus penalty × mean((‖∂ Σ logits / ∂x‖ − 1)²).
///
/// x is the embedding layer's output times each row's scale, which a second, unmasked forward takes
/// as its input embeddings. The norm is over positions.
Loss classifier_loss(const sg::models::SequenceClassifier& model, const LabelledBatch& batch,
                     const ClassifierLossOptions& options);

}  // namespace samples
