#include "shardgrad/autograd/per_sample.h"

#include <algorithm>

#include "shardgrad/autograd/engine/averaged_inputs.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/per_sample/postponed.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// One backward pass that leaves out the parameters' gradients. When all the uses of a group are
/// in, it adds up the squares of each sample's.
class SampleNorms final : public Deferral {
 public:
  SampleNorms(const char* op, const Tensor& losses, const std::vector<Tensor>& parameters)
      : losses_(losses),
        graph_(op, losses, parameters),
        uses_(graph_.groups().size()),
        squares_(zeros(losses.shape(), {DType::Float64, losses.device()})) {}

  const SampleGraph& graph() const { return graph_; }

  /// With `keeps`, it frees the graph, and keeps what `start` needs.
  Tensor run(bool keeps) {
    keeps_ = keeps;
    Pass pass({.retain_graph = !keeps});
    pass.start_at(losses_, ones_like(losses_));
    pass.defer(*this);
    pass.run();
    for (std::size_t group = 0; group < uses_.size(); ++group) finish(group);
    return sqrt(squares_);
  }

  void start(Pass& pass, const Tensor& factors) {
    for (const std::shared_ptr<Postponed>& node : std::exchange(kept_, {})) {
      std::move(*node).start(pass, factors);
    }
  }

 private:
  struct Use {
    std::shared_ptr<Postponed> node;
    std::size_t input;

    const Edge& edge() const { return node->input(input); }
  };

  bool defers(const Node& node, std::size_t input) const override {
    return graph_.group_of(node, input).has_value();
  }

  void take(const Node& node, const Node& runner, std::span<const Tensor> cotangents) override {
    const auto postponed = std::make_shared<Postponed>(graph_, node, runner, cotangents);
    if (keeps_) kept_.push_back(postponed);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<std::size_t> group = graph_.group_of(node, i);
      if (!group) continue;
      uses_[*group].push_back({postponed, i});
      if (uses_[*group].size() == graph_.groups()[*group].uses) finish(*group);
    }
  }

  void finish(std::size_t group) {
    const std::vector<Use> uses = std::exchange(uses_[group], {});
    if (uses.empty()) return;
    const std::vector<Edge>& parameters = graph_.groups()[group].parameters;
    Tensor squares = all_at_once(uses, parameters.front());
    if (!squares.defined()) squares = one_by_one(uses, parameters);
    squares_ = squares_ + squares.to(DType::Float64).to(squares_.device());
  }

  /// For a parameter that only products use, |aᵀ b|² = ⟨a aᵀ, b bᵀ⟩. Undefined if that is dearer.
  static Tensor all_at_once(const std::vector<Use>& uses, const Edge& parameter) {
    std::vector<Tensor> left;
    std::vector<Tensor> right;
    std::int64_t rows = 0;
    for (const Use& use : uses) {
      const auto factors = use.node->factored(use.input);
      if (!factors || endpoint_of(use.edge()) != endpoint_of(parameter)) return {};
      left.push_back(factors->first);
      right.push_back(factors->second);
      rows += right.back().size(1);
    }
    const Dims& shape = parameter.shape;
    if (shape.size() == 2 && rows * (shape[0] + shape[1]) > count(shape)) return {};
    const auto joined = [](const std::vector<Tensor>& parts) {
      const Tensor all = parts.size() == 1 ? parts.front() : cat(parts, 1);
      return all.to(widened(all.dtype()));
    };
    if (shape.size() == 1) return square(norm(sum(joined(right), 1), 2, 1).to(DType::Float64));
    const auto gram = [](const Tensor& x) {
      return x.matmul(x.transpose(1, 2)).to(DType::Float64);
    };
    return clamp(sum(gram(joined(left)) * gram(joined(right)), {1, 2}), 0);
  }

  /// Holds one sample's gradient of one group at a time.
  Tensor one_by_one(const std::vector<Use>& uses, const std::vector<Edge>& parameters) const {
    std::vector<Tensor> squares;
    for (std::int64_t sample = 0; sample < losses_.numel(); ++sample) {
      std::map<Endpoint, Tensor> sums;
      for (const Use& use : uses) {
        use.node->add_gradient(use.input, sample, sums[endpoint_of(use.edge())]);
      }
      Pass pass({.retain_graph = true, .within_op = true});
      for (const Use& use : uses) {
        const Tensor sum = std::move(sums[endpoint_of(use.edge())]);
        if (sum.defined()) pass.start_at(use.edge(), sum);
      }
      for (const Edge& parameter : parameters) pass.capture(parameter);
      pass.run();
      Tensor total = zeros({}, {DType::Float64, parameters.front().device});
      for (const Edge& parameter : parameters) {
        const Tensor gradient = pass.captured(parameter);
        if (!gradient.defined()) continue;
        total = total + square(norm(gradient.to(widened(gradient.dtype()))).to(DType::Float64));
      }
      squares.push_back(total);
    }
    return stack(squares);
  }

  Tensor losses_;
  SampleGraph graph_;
  std::vector<std::vector<Use>> uses_;
  Tensor squares_;
  bool keeps_ = false;
  std::vector<std::shared_ptr<Postponed>> kept_;
};

/// The losses as the result of a node, or undefined if there are none.
Tensor checked_losses(const char* op, const Tensor& losses) {
  if (floating_array_of(op, losses).rank() != 1) {
    fail(
        "{}: the losses have shape {}; give a vector with one for each sample, as "
        "Reduction::None and a mean over each row do",
        op, losses.shape());
  }
  if (has_tangent(losses)) fail("{}: it has no derivative, and so cannot be inside a jvp", op);
  if (losses.numel() == 0) return {};
  if (!losses.requires_grad()) {
    fail("{}: the losses have no graph; does a parameter require a gradient, and is NoGrad off?",
         op);
  }
  const Scoped recorded(this_thread.records, true);
  return losses.clone();
}

}  // namespace

Tensor per_sample_norms(const Tensor& losses, const Parameters& parameters) {
  constexpr const char* op = "per_sample_norms";
  const Tensor root = checked_losses(op, losses);
  const NoGrad constants;
  const DType dtype = widened(losses.dtype());
  if (!root.defined()) return zeros(0, {dtype, losses.device()});
  SampleNorms norms(op, root, parameters.tensors());
  if (norms.graph().groups().empty()) fail("{}: the losses depend on none of the parameters", op);
  return norms.run(false).to(dtype);
}

Parameters clipped_grad_sum(const Tensor& losses, const Parameters& parameters, double max_norm) {
  constexpr const char* op = "clipped_grad_sum";
  std::vector<Tensor> trained;
  for (const auto& [name, tensor] : parameters) {
    if (tensor.defined() && tensor.requires_grad()) trained.push_back(tensor);
  }
  const AveragedInputs averaged(trained, {});
  Pass pass({});
  const std::vector<Tensor> sums = averaged.gradients(pass, false, [&] {
    if (!(max_norm > 0)) fail("{}: max_norm is {}, and must be above 0", op, max_norm);
    const std::optional<int> ranks = averaged.ranks();
    if (!ranks) fail("{}: some of the parameters are sharded and some are not; shard them all", op);
    const Tensor root = checked_losses(op, losses);
    if (!root.defined()) return;
    const NoGrad constants;
    SampleNorms norms(op, root, trained);
    // What is kept for the sum would undo a checkpoint's saving, so that takes a second pass.
    const bool keeps = !norms.graph().recomputes();
    const Tensor factors = *ranks / clamp(norms.run(keeps) / max_norm, 1);
    keeps ? norms.start(pass, factors) : pass.start_at(root, factors);
  });
  std::vector<Tensor> all = parameters.tensors();
  auto sum = sums.begin();
  for (Tensor& tensor : all) {
    tensor = tensor.defined() && tensor.requires_grad() ? *sum++ : Tensor();
  }
  return parameters.with_tensors(std::move(all));
}

}  // namespace shardgrad
