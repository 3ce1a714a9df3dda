#include "shardgrad/autograd/engine/rank_mean.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {

std::vector<Tensor> RankMean::compute(GradientOwners& owners, Meeting entry,
                                      const std::vector<Array>& models, bool create_graph,
                                      FunctionRef<void(RankMean&)> work) {
  for (const Array& model : models) entry.on(model);
  owners.meet(entry.with("create_graph", create_graph ? 1 : 0));
  RankMean mean(owners, models);
  owners.all_or_none("the end of grad", [&] { work(mean); });

  std::vector<Tensor> means;
  means.reserve(models.size());
  for (const Array& sum : mean.sums_) {
    means.push_back(owners.close_sum(sum) ? wrap_new(sum) : Tensor());
  }
  if (create_graph && !models.empty()) mean.record(models, means);
  return means;
}

void RankMean::add(std::size_t i, const Tensor& term) {
  add(i, [&](const Array& sum, bool fresh) { accumulate(sum, array_of("grad", term), fresh); });
  if (is_grad_enabled() && term.requires_grad()) {
    terms_.push_back(Edge::to(term));
    sum_of_term_.push_back(i);
  }
}

// The mean is its own adjoint: every rank's terms get the mean of the ranks' cotangents.
void RankMean::record(const std::vector<Array>& models, const std::vector<Tensor>& means) {
  const std::shared_ptr<Node> node = Node::make("grad");
  node->meets = true;
  node->inputs = std::move(terms_);
  for (const Tensor& mean : means) Node::attach(node, mean);
  // The models lend only their layout, so no value hides in this closure.
  node->derivative = [models, sum_of_term = std::move(sum_of_term_),
                      call = owners_.identity(*sums_.front().storage)](NodeContext& c) {
    const Meeting entry = Meeting("backward through grad").with("call", Digest().add(call));
    const std::vector<Tensor> cotangents =
        compute(gradient_owners_of(models.front()), entry, models, NodeContext::recording(),
                [&](RankMean& mean) {
                  for (std::size_t i = 0; i < models.size(); ++i) {
                    if (c.cotangent(i).defined()) mean.add(i, c.cotangent(i));
                  }
                });
    for (std::size_t term = 0; term < sum_of_term.size(); ++term) {
      c.give(term, cotangents[sum_of_term[term]]);
    }
  };
}

}  // namespace shardgrad::detail
