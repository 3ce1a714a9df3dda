#include "corpus/sequences.h"

#include <algorithm>

namespace samples {
namespace {

constexpr std::int64_t kNotCounted = -100;

/// Rows as a model takes them.
struct Batch {
  sg::Tensor ids, labels;
};

Batch batch_of(std::span<const Sequence> rows) {
  std::size_t length = 0;
  for (const Sequence& row : rows) length = std::max(length, row.ids.size());
  // Padding comes last, where no position that counts can see it, so it needs no mask.
  std::vector<std::int64_t> ids, labels;
  for (const Sequence& row : rows) {
    ids.insert(ids.end(), row.ids.begin(), row.ids.end());
    ids.insert(ids.end(), length - row.ids.size(), 0);
    labels.insert(labels.end(), row.given, kNotCounted);
    labels.insert(labels.end(), row.ids.begin() + row.given, row.ids.end());
    labels.resize(ids.size(), kNotCounted);
  }
  const sg::Dims shape{std::ssize(rows), static_cast<std::int64_t>(length)};
  return {sg::from_vector(ids, shape), sg::from_vector(labels, shape)};
}

}  // namespace

std::int64_t counted(std::span<const Sequence> rows) {
  std::int64_t count = 0;
  for (const Sequence& row : rows) count += row.counted();
  return count;
}

sg::Tensor summed_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                       double divisor, double penalty) {
  const Batch batch = batch_of(rows);
  sg::Tensor input = batch.ids;
  if (penalty > 0) {
    input = model.embed(input);
    if (!input.requires_grad()) input.requires_grad_();  // The table is frozen.
  }
  sg::Tensor loss = model.loss(input, batch.labels, {.reduction = sg::Reduction::Sum}) / divisor;
  if (penalty == 0) return loss;
  // Rows do not mix, so one pass gives each the gradient of its own loss.
  const sg::Tensor slope = sg::grad(loss, {input}, {.create_graph = true})[0].to(loss.dtype());
  std::vector<double> to_own_mean;
  for (const Sequence& row : rows) {
    to_own_mean.push_back(divisor / static_cast<double>(row.counted()));
  }
  const sg::Tensor scales = sg::from_vector(to_own_mean).to(loss.dtype());
  return loss + penalty * (slope.square().flatten(1).sum(1) * scales.square()).sum();
}

sg::Tensor exact_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                      double divisor) {
  const Batch batch = batch_of(rows);
  const sg::Tensor embedded = sg::embedding(batch.ids, model.parameters()[0]);
  return model.loss(embedded, batch.labels, {.reduction = sg::Reduction::Sum}) / divisor;
}

}  // namespace samples
