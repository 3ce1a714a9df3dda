#include "shardgrad/autograd/per_sample/postponed.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

/// [before, samples, after].
Tensor around(const Tensor& tensor, Samples samples) {
  return reshape(tensor, {samples.count == 1 ? 1 : -1, samples.count,
                          samples.count == 1 ? tensor.numel() : samples.stride});
}

/// One sample's part, which has the same dimensions.
Array part_of(const Array& array, Samples samples, std::int64_t sample) {
  const std::size_t dim = samples.dim_in(array.shape).value_or(0);
  const std::int64_t run = samples.stride / axis_of(array.shape, dim).inner;
  if (run * samples.count == array.shape[dim]) return array.sliced(dim, sample * run, run);
  Dims shape = array.shape;
  shape[dim] /= samples.count;
  return regrouped(array_of("a sample", around(wrap(array), samples)).selected(1, sample), shape);
}

/// [samples, rows, width], from a tensor whose last dimension is the width.
Tensor rows_by_sample(const Tensor& tensor, Samples samples) {
  return reshape(transpose(around(tensor, samples), 0, 1), {samples.count, -1, tensor.size(-1)});
}

std::shared_ptr<Node> copy_of(const Node& node) {
  std::shared_ptr<Node> copy = Node::make(node.name);
  copy->outputs = node.outputs;
  copy->footprint = node.footprint;
  copy->inputs = node.inputs;
  copy->saved = node.saved;
  copy->derivative = node.derivative;
  return copy;
}

}  // namespace

Postponed::Postponed(const SampleGraph& graph, const Node& node, const Node& runner,
                     std::span<const Tensor> cotangents)
    : node_(copy_of(runner)), cotangents_(cotangents.begin(), cotangents.end()) {
  node_->inputs = node.inputs;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (graph.group_of(node, i)) continue;
    node_->inputs[i].node.reset();
    node_->inputs[i].leaf.reset();
  }
  for (Saved& slot : node_->saved) {
    if (!slot.number && !node_->may_need(slot.needed_for)) slot = {};
  }
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    samples_.push_back(cotangents[i].defined() ? graph.samples_in(node, i) : Samples());
  }
}

void Postponed::add_gradient(std::size_t input, std::int64_t sample, Tensor& sum) const {
  const std::shared_ptr<Node> node = copy_of(*node_);
  const Footprint& footprint = node->footprint;
  std::vector<Tensor> cotangents = cotangents_;
  const Samples samples = samples_.front();
  const auto lie_in = [&](const Dims& shape) {
    return samples.before(footprint, cotangents_.front().shape(), shape).value_or(Samples{0, 0});
  };
  const bool divides = footprint.divisible && cotangents.size() == 1 && samples.count > 1 &&
                       (footprint.is_weight(input) || lie_in(this->input(input).shape).stride == 0);
  if (divides) {
    cotangents.front() = wrap(part_of(array_of(node->name, cotangents.front()), samples, sample));
    for (std::size_t i = 0; i < node->saved.size(); ++i) {
      Saved& slot = node->saved[i];
      if (!slot.array.defined() || (footprint.saved_weights >> i & 1U) != 0) continue;
      const Samples own = lie_in(slot.array.shape);
      if (own.stride == 0) continue;
      node->check(slot);
      slot.array = part_of(slot.array, own, sample);
      slot.version = slot.array.storage->version();
    }
  }
  // Any other derivative runs on the whole batch, with no cotangent for the other samples.
  for (std::size_t i = 0; i < cotangents.size() && !divides; ++i) {
    const Tensor& g = cotangents_[i];
    if (!g.defined() || samples_[i].count == 1) continue;
    const Tensor own = arange(samples_[i].count, {.device = g.device()}).unsqueeze(1) == sample;
    cotangents[i] = reshape(where(own, around(g, samples_[i]), 0), g.shape());
  }
  std::vector<Sink> sinks(node->inputs.size());
  sinks[input].sum = &sum;
  const PassOptions options{.retain_graph = true};
  NodeContext context(options, node, cotangents, sinks);
  node->derivative(context);
}

void Postponed::start(Pass& pass, const Tensor& factors) && {
  for (std::uint32_t i = 0; i < cotangents_.size(); ++i) {
    const Tensor g = std::move(cotangents_[i]);
    if (!g.defined()) continue;
    Edge edge = Edge::nowhere(g);
    edge.node = node_;
    edge.output = i;
    const Tensor scale = factors.to(widened(g.dtype())).to(g.device()).unsqueeze(1);
    pass.start_at(edge, reshape(around(g, samples_[i]) * scale, g.shape()).to(g.dtype()));
  }
}

std::optional<std::pair<Tensor, Tensor>> Postponed::factored(std::size_t input) const {
  const Footprint& footprint = node_->footprint;
  if (footprint.product == Footprint::Product::None || (input != 1 && input != 2)) return {};
  const Tensor& g = cotangents_.front();
  if (g.numel() == 0 || count(this->input(input).shape) == 0) return {};
  const Samples samples = samples_.front();
  const Tensor rows = rows_by_sample(g, samples);
  if (input == 2) return std::pair(Tensor(), rows);
  node_->check(node_->saved[0]);
  const Tensor x = wrap(node_->saved[0].array);
  const Tensor other = rows_by_sample(x, {samples.count, samples.stride / g.size(-1) * x.size(-1)});
  return footprint.product == Footprint::Product::InOut ? std::pair(other, rows)
                                                        : std::pair(rows, other);
}

}  // namespace shardgrad::detail
