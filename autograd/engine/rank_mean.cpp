#include "shardgrad/autograd/engine/rank_mean.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/rules/sections.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

RankMean::RankMean(GradientOwners& owners, std::vector<Array> models)
    : owners_(owners), sums_(owners.allocate_sums(models)), sharded_terms_(models.size()) {
  for (const Level* level : flowing_levels()) {
    const WithinLevel within(*level);
    tangents_.emplace_back(level, new RankMean(owners, models));
  }
}

std::unique_ptr<RankMean> RankMean::open(GradientOwners& owners, Meeting entry,
                                         std::vector<Array> models) {
  for (const Array& model : models) {
    if (model.defined()) entry.on(model);
  }
  owners.meet(in_these_modes(entry.with("create_graph", is_grad_enabled() ? 1 : 0)));
  return std::unique_ptr<RankMean>(new RankMean(owners, std::move(models)));
}

std::vector<Tensor> RankMean::compute(GradientOwners& owners, const Meeting& entry,
                                      std::vector<Array> models,
                                      FunctionRef<void(RankMean&)> work) {
  const std::unique_ptr<RankMean> mean = open(owners, entry, std::move(models));
  owners.all_or_none("the end of grad", [&] { work(*mean); });
  return mean->close();
}

void RankMean::add(std::size_t i, const Tensor& term) {
  add(i, [&](const Array& sum, bool fresh) { accumulate(sum, array_of("grad", term), fresh); });
  if (is_grad_enabled() && term.requires_grad()) {
    terms_.push_back(Edge::to(term));
    sum_of_term_.push_back(i);
  }
  for (const auto& [level, mean] : tangents_) {
    const Tangent* tangent = tangent_at(term, *level);
    if (tangent == nullptr) continue;
    if (level->directions) {
      fail(
          "laplacian: its function takes a mean over ranks; pass {{.reduce = false}} to that grad");
    }
    const WithinLevel within(*level);
    mean->add(i, tangent->first);
  }
}

std::vector<Tensor> RankMean::close() {
  std::vector<Tensor> means;
  means.reserve(sums_.size());
  for (const Array& sum : sums_) {
    means.push_back(sum.defined() && owners_.close_sum(sum) ? wrap_new(sum) : Tensor());
  }
  if (is_grad_enabled()) record(means);
  for (const auto& [level, mean] : tangents_) {
    const WithinLevel within(*level);
    for (std::size_t i = 0; const Tensor& tangent : mean->close()) {
      set_tangent(means[i++], {level->id, tangent});
    }
  }
  for (std::size_t i = 0; i < means.size(); ++i) {
    if (means[i].defined()) sharded_terms_[i].push_back(std::move(means[i]));
  }
  sums_.clear();
  return sum_sections(std::move(sharded_terms_));
}

// The mean is its own adjoint: every rank's terms get the mean of the ranks' cotangents.
void RankMean::record(const std::vector<Tensor>& means) {
  const auto defined = [](const Tensor& mean) { return mean.defined(); };
  if (std::none_of(means.begin(), means.end(), defined)) return;
  const std::shared_ptr<Node> node = Node::make("grad");
  node->meets = true;
  node->outlines = owners_.outlines(sums_);
  node->inputs = std::move(terms_);
  for (const Tensor& mean : means) Node::attach(node, mean);
  node->derivative = [sum_of_term = std::move(sum_of_term_)](NodeContext& c) {
    for (std::size_t term = 0; term < sum_of_term.size(); ++term) {
      c.give(term, c.cotangent(sum_of_term[term]));
    }
  };
}

}  // namespace shardgrad::detail
