#include "trainers/classifier_loss.h"

namespace samples {

Loss classifier_loss(const sg::models::SequenceClassifier& model, const LabelledBatch& batch,
                     const ClassifierLossOptions& options) {
  const sg::Tensor embedded = model.embedding_output(batch.ids);
  const sg::Tensor logits = model.classify(embedded, batch.mask);
  const sg::Tensor loss = options.softmax
                              ? sg::cross_entropy(logits, batch.labels)
                              : sg::binary_cross_entropy_with_logits(
                                    logits.select(1, 1), batch.labels.to(logits.dtype()));
  if (options.penalty == 0) return {loss};
  const sg::Tensor x = batch.scales.reshape({-1, 1, 1}) * embedded;
  const sg::Tensor slope = sg::grad(model(x).slice(1, options.spares_logit_0 ? 1 : 0).sum(), {x},
                                    {.create_graph = true})[0];
  const sg::Tensor penalty = options.penalty * (slope.norm(2, 1) - 1).square().mean();
  return {loss + penalty, penalty};
}

}  // namespace samples
