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
  /// For each position, one over the number of ids that count in its row. They are on the host too.
  sg::Tensor shares;
};

/// This rank's run of the positions.
Batch batch_of(std::span<const Sequence> rows, bool packs, const sg::Ranks& team) {
  if (rows.empty()) {
    const sg::Tensor ids = team.share(sg::full({1, 2}, 0), 1);
    return {ids, ids + kNotCounted, {}, sg::zeros(ids.shape(), {.device = sg::Device::cpu()})};
  }
  const auto [shortest, longest] =
      std::minmax_element(rows.begin(), rows.end(),
                          [](const auto& a, const auto& b) { return a.inputs() < b.inputs(); });
  packs = packs && shortest->inputs() < longest->inputs();
  std::vector<std::int64_t> ids, labels, places;
  std::vector<double> shares;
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
    shares.resize(ids.size(), 1 / static_cast<double>(row.counted()));
  }
  const std::int64_t count = packs ? 1 : std::ssize(rows);
  const sg::Dims shape{count, std::ssize(ids) / count};
  const auto own = [&](const auto& values, std::optional<sg::Device> device = {}) {
    return team.share(sg::from_vector(values, shape, {.device = device}), 1);
  };
  return {own(ids), own(labels), packs ? own(places, sg::Device::cpu()) : sg::Tensor(),
          own(shares, sg::Device::cpu())};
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
  const sg::Ranks& team = model.team();
  const Batch batch = batch_of(rows, options.packs, team);
  sg::Tensor input = batch.ids;
  if (options.penalty > 0) {
    input = model.embed(input);
    if (!input.requires_grad()) input.requires_grad_();  // The table is frozen.
  }
  const sg::Tensor loss = sum_of(model, input, batch) / options.divisor;
  if (options.penalty == 0) return {loss};

  // Rows do not mix, so one pass gives each the gradient of its own loss. It is that of the sum
  // over the team, whose ranks all have the same.
  const sg::Tensor slope = sg::grad(loss, {input}, {.create_graph = true})[0].to(loss.dtype());
  const sg::Tensor to_own_mean =
      (batch.shares * (options.divisor / team.size())).to(loss.dtype()).to(loss.device());
  sg::Tensor penalty = options.penalty * (slope.square().sum(2) * to_own_mean.square()).sum();
  if (team.size() > 1) penalty = team.all_reduce(penalty);
  return {loss + penalty, penalty};
}

sg::Tensor exact_loss(const sg::models::CausalLM& model, std::span<const Sequence> rows,
                      double divisor) {
  const Batch batch = batch_of(rows, true, model.team());
  return sum_of(model, sg::embedding(batch.ids, model.parameters()[0]), batch) / divisor;
}

}  // namespace samples
