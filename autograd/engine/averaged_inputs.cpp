#include "shardgrad/autograd/engine/averaged_inputs.h"

#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// The means of the ranks' terms, in place. They are one node, as those of `RankMean` are.
void average_whole(GradientOwners& job, std::span<const Tensor> inputs, std::span<Tensor> terms) {
  std::vector<std::uint64_t> users;
  for (const Tensor& term : terms) users.push_back(term.defined() ? 1 : 0);
  users = sum_words(job, users);

  const Device device = inputs.front().device();
  std::vector<Tensor> parts;
  std::vector<std::int64_t> sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (users[i] == 0) continue;
    const DType dtype = widened(inputs[i].dtype());
    sizes.push_back(inputs[i].numel());
    parts.push_back(terms[i].defined() ? to(to(reshape(terms[i], sizes.back()), dtype), device)
                                       : wrap(filled(sizes.back(), 0, dtype, device)));
  }
  if (parts.empty()) return;
  const Tensor mean =
      sum_on_all(Peers::all_of(job), Meeting("the mean of grad"), cat(parts)) / job.size();
  parts = split_with_sizes(mean, sizes);
  auto part = parts.begin();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (users[i] == 0) continue;
    const Tensor& input = inputs[i];
    terms[i] = to(to(clone(reshape(*part++, input.shape())), input.dtype()), input.device());
    array_of("grad", terms[i])
        .storage->set_origin(std::make_shared<Origin>(Origin{Whose::Job, job.weak_from_this()}));
  }
}

/// The owners of a sharded parameter that the tensor's graph leads to, if several ranks have it.
GradientOwners* job_behind(const TensorImpl& impl) {
  if (!impl.node || !Membership::among_others()) return nullptr;
  GradientOwners* job = nullptr;
  walk_graph(*impl.node, [&](const Edge& edge) {
    if (job == nullptr && edge.leaf && edge.leaf->sharded_leaf) job = job_of(edge.leaf->array);
    return job == nullptr;
  });
  return job;
}

/// Puts one node behind the gradients, so a rank that uses any comes to the meetings of all.
void tie(std::vector<Tensor>& gradients) {
  const std::vector<Tensor> untied = gradients;
  for (Tensor& gradient : gradients) gradient = wrap(optional_array_of(gradient));
  const auto same = [](std::span<const Tensor> all) { return std::vector(all.begin(), all.end()); };
  const auto derivative = [](NodeContext& c) {
    for (std::size_t i = 0; i < c.node().outputs; ++i) c.give(i, c.cotangent(i));
  };
  record_many("grad", untied, gradients, {}, derivative, {.tangents = same});
}

}  // namespace

AveragedInputs::AveragedInputs(const std::vector<Tensor>& inputs, std::optional<bool> reduce)
    : inputs_(inputs) {
  std::exception_ptr refusal;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    try {
      add(i, reduce);
    } catch (const Error&) {
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (!refusal) return;
  // The other inputs may have brought the other ranks to a meeting.
  (any() ? *job_ : sole_owner()).prepare(Meeting("grad"), [&] { std::rethrow_exception(refusal); });
}

void AveragedInputs::join(GradientOwners& job) {
  if (job_ != nullptr && job_ != &job) fail("grad: its inputs are sharded in different Worlds");
  job_ = &job;
}

void AveragedInputs::add(std::size_t position, std::optional<bool> reduce) {
  const TensorImpl& impl = impl_of("grad", inputs_[position]);
  if (!reduce.value_or(true)) return;
  if (impl.sharded_leaf || impl.sharded_result) {
    join(gradient_owners_of(impl.array));
    if (sum_of_.try_emplace(&impl, models_.size()).second) models_.push_back(impl.array);
    return;
  }
  GradientOwners* job = job_of(impl.array);
  if (job == nullptr && reduce) job = job_behind(impl);
  if (job == nullptr || !impl.requires_grad || (!reduce && this_thread.per_rank)) return;
  const Whose whose = reduce ? Whose::Job : origin_of(impl.array)->whose;
  if (whose != Whose::Job) {
    fail(
        "grad: input {}, {}, {}; pass {{.reduce = false}} for this rank's own gradient, or "
        "{{.reduce = true}} for the mean of the ranks'",
        position, describe(impl.array),
        whose == Whose::Mixed
            ? "comes from a sharded parameter and from an array that may be this rank's own"
            : "comes from sharded parameters alone, and may be a weight or an activation");
  }
  join(*job);
  whole_.push_back(position);
  if (!reduce) compared_.push_back(impl.array);
}

std::optional<int> AveragedInputs::ranks() const {
  if (!any() || job_->size() == 1) return 1;
  return models_.size() + whole_.size() == inputs_.size() ? std::optional(job_->size())
                                                          : std::nullopt;
}

Meeting AveragedInputs::entry() const {
  Meeting meeting("grad");
  if (whole_.empty()) return meeting;
  Digest shapes;
  for (const std::size_t i : whole_) {
    shapes.add(inputs_[i].shape()).add(static_cast<std::uint64_t>(inputs_[i].dtype()));
  }
  meeting.with("the shapes of inputs that come from parameters", shapes);
  std::vector<Array> computed;
  for (const Array& array : compared_) {
    array.storage->sharded() ? void(meeting.on(array)) : computed.push_back(array);
  }
  Digest values;
  for (const std::uint64_t fingerprint : fingerprints(computed)) values.add(fingerprint);
  return meeting.with("their values, which without {.reduce = false} must be the same,", values);
}

std::vector<Tensor> AveragedInputs::gradients(Pass& pass, bool create_graph,
                                              FunctionRef<void()> start) const {
  const auto sum_of = [this](const Tensor& input) { return sum_of_.find(&impl_of("grad", input)); };
  const auto run = [&](RankMean* mean) {
    start();
    for (const Tensor& input : inputs_) {
      const auto sum = sum_of(input);
      sum != sum_of_.end() ? pass.send(Edge::to(input), *mean, sum->second) : pass.capture(input);
    }
    pass.run();
  };
  const Scoped mode(this_thread.records, create_graph);
  std::vector<Tensor> means;
  if (any()) {
    Meeting meeting("grad");
    job_->prepare(meeting, [&] { meeting = entry(); });
    means = RankMean::compute(*job_, meeting, models_, [&](RankMean& m) { run(&m); });
  } else {
    run(nullptr);
  }

  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs_) {
    const auto sum = sum_of(input);
    gradients.push_back(sum != sum_of_.end() ? means[sum->second] : pass.captured(input));
  }
  if (whole_.empty()) return gradients;
  job_->all_or_none("the means of grad", [&] {
    std::vector<Tensor> inputs;
    std::vector<Tensor> terms;
    for (const std::size_t i : whole_) {
      inputs.push_back(inputs_[i]);
      terms.push_back(std::move(gradients[i]));
    }
    average_whole(*job_, inputs, terms);
    for (std::size_t n = 0; n < terms.size(); ++n) gradients[whole_[n]] = std::move(terms[n]);
    if (create_graph && !models_.empty()) tie(gradients);
  });
  return gradients;
}

void check_gradient_is_own(const TensorImpl& leaf) {
  if (!leaf.grad.defined() || this_thread.per_rank || job_of(leaf.array) == nullptr) return;
  fail(
      "grad(): {} comes from sharded parameters, but backward gave it this rank's own gradient; "
      "call sg::grad for the mean of the ranks', or if you mean that, hold an sg::PerRank",
      describe(leaf.array));
}

}  // namespace shardgrad::detail
