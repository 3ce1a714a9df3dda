#include "corpus/sequences.h"

#include <algorithm>

namespace samples {
namespace {

constexpr std::int64_t kNotCounted = -100;

/// Rows as a model takes them.
struct Batch {
  sg::Tensor ids, labels;
  /// Undefined unless they are packed. They stay on the host, which reads them.
  sg::Tensor position_ids;
  /// For each position, one over the number of ids that count in its row.
  std::vector<double> shares;
};

Batch batch_of(std::span<const Sequence> rows, bool packs) {
  const auto [shortest, longest] =
      std::minmax_element(rows.begin(), rows.end(),
                          [](const auto& a, const auto& b) { return a.inputs() < b.inputs(); });
  packs = packs && shortest->inputs() < longest->inputs();
  Batch batch;
  std::vector<std::int64_t> ids, labels, places;
  for (const Sequence& row : rows) {
    for (std::int64_t i = 0; i < std::ssize(row.ids); ++i) {
      const Token id = row.ids[i];
      ids.push_back(id < 0 ? ~id : id);
      labels.push_back(id < 0 || i < row.given ? kNotCounted : id);
      places.push_back(i);
    }
    // Padding comes last, where no position that counts can see it, so it needs no mask.
    if (!packs) ids.insert(ids.end(), longest->inputs() - row.inputs(), 0);
    labels.resize(ids.size(), kNotCounted);
    batch.shares.resize(ids.size(), 1 / static_cast<double>(row.counted()));
  }
  const std::int64_t count = packs ? 1 : std::ssize(rows);
  const sg::Dims shape{count, std::ssize(ids) / count};
  batch.ids = sg::from_vector(ids, shape);
  batch.labels = sg::from_vector(labels, shape);
  if (packs) batch.position_ids = sg::from_vector(places, shape, {.device = sg::Device::cpu()});
  return batch;
}

sg::Tensor sum_of(const sg::models::CausalLM& model, const sg::Tensor& input, const Batch& batch) {
  return model.loss(input, batch.labels,
                    {.reduction = sg::Reduction::Sum, .position_ids = batch.position_ids});
}

}  // namespace

std::int64_t counted(std::span<const Sequence> rows) {
  std::int64_t count = 0;
  for (const Sequence& row : rows) count += row.counted();
  return count;
}

Loss summed_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                 const LossOptions& options) {
  const Batch batch = batch_of(rows, options.packs);
  sg::Tensor input = batch.ids;
  if (options.penalty > 0) {
    input = model.embed(input);
    if (!input.requires_grad()) input.requires_grad_();  // The table is frozen.
  }
  const sg::Tensor loss = sum_of(model, input, batch) / options.divisor;
  if (options.penalty == 0) return {loss};

  // Rows do not mix, so one pass gives each the gradient of its own loss.
  const sg::Tensor slope = sg::grad(loss, {input}, {.create_graph = true})[0].to(loss.dtype());
  const sg::Tensor to_own_mean =
      (sg::from_vector(batch.shares, batch.ids.shape()) * options.divisor).to(loss.dtype());
  const sg::Tensor penalty = options.penalty * (slope.square().sum(2) * to_own_mean.square()).sum();
  return {loss + penalty, penalty};
}

sg::Tensor exact_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                      double divisor) {
  const Batch batch = batch_of(rows, true);
  return sum_of(model, sg::embedding(batch.ids, model.parameters()[0]), batch) / divisor;
}

}  // namespace samples
