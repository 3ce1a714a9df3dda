#include "shardgrad/autograd/recompute/tiling.h"

#include <algorithm>
#include <list>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

Array window(Array array, const Tiling::Axes& axes, const Tiling::Tile& tile) {
  for (std::size_t dim = 0; dim < array.rank(); ++dim) {
    if (axes[dim] == Tiling::kUncut || array.shape[dim] == 1) continue;
    const Range range = tile[axes[dim]];
    array = array.sliced(dim, range.begin, range.size());
  }
  return array;
}

Array zero_gradient(const Tensor& operand) {
  return filled(operand.shape(), 0, widened(operand.dtype()), operand.device());
}

}  // namespace

void Tiling::cut_evenly(std::int64_t length, std::int64_t most,
                        FunctionRef<void(const Tile&)> visit) {
  const std::int64_t tiles = (length - 1) / std::max<std::int64_t>(most, 1) + 1;
  const std::int64_t size = (length - 1) / tiles + 1;
  for (std::int64_t first = 0; first < length; first += size) {
    visit({{{first, std::min(first + size, length)}}});
  }
}

Tiling::Axes Tiling::leading_axes(std::size_t rank, std::size_t dims) {
  Axes axes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    axes.push_back(dim < std::min(dims, Tile().size()) ? static_cast<std::int64_t>(dim) : kUncut);
  }
  return axes;
}

Tiling::Cut Tiling::cut_leading(const Dims& shape, std::size_t dims, Device device) {
  return [shape, dims = std::min(dims, Tile().size()), room = traits(device).tile_elements](
             std::size_t /*order*/, FunctionRef<void(const Tile&)> visit) {
    if (count(shape) == 0) return;
    if (dims == 0) return visit({});
    // A tile has one index of the dimensions before `cut`, and all of those after it.
    std::size_t cut = 0;
    while (cut + 1 < dims && axis_of(shape, cut).inner > room) ++cut;
    const Axis axis = axis_of(shape, cut);
    Tile tile;
    for (std::size_t dim = cut + 1; dim < dims; ++dim) tile[dim] = {0, shape[dim]};
    for (std::int64_t outer = 0; outer < axis.outer; ++outer) {
      std::int64_t rest = outer;
      for (std::size_t dim = cut; dim-- > 0; rest /= shape[dim]) {
        tile[dim] = {rest % shape[dim], rest % shape[dim] + 1};
      }
      cut_evenly(axis.length, room / axis.inner, [&](const Tile& part) {
        tile[cut] = part[0];
        visit(tile);
      });
    }
  };
}

Tiling::Tiling(const char* op, std::vector<Axes> operands, const Axes& result, Cut cut, Part part)
    : op_(op),
      operands_(std::move(operands)),
      results_{result},
      value_(result),
      cut_(std::move(cut)),
      part_(std::move(part)) {}

Tiling Tiling::derivative(std::vector<bool> wanted) const {
  Tiling next = *this;
  next.operands_.insert(next.operands_.end(), results_.begin(), results_.end());
  next.results_ = operands_;
  next.wanted_.push_back(std::move(wanted));
  return next;
}

void Tiling::differentiate_beyond(NodeContext& c) const {
  if (operands_.size() == c.node().inputs.size()) return differentiate(c, needed_inputs(c));
  std::vector<bool> wanted(operands_.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Tensor operand = c.saved(i);
    wanted[i] = operand.defined() && is_floating(operand.dtype());
  }
  derivative(std::move(wanted)).differentiate_beyond(c);
}

void Tiling::add_tile(const Tile& tile, const Array& value, const std::vector<Array>& gradients,
                      const Tensors& operands) const {
  Tensors leaves;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    leaves.push_back(wrap(window(optional_array_of(operands[i]), operands_[i], tile)));
    for (const std::vector<bool>& wanted : wanted_) {
      if (i < wanted.size() && wanted[i]) leaves[i].requires_grad_();
    }
  }
  Tensors results{part_(tile, leaves)};
  if (value.defined()) accumulate(window(value, value_, tile), array_of(op_, results[0]), false);
  if (wanted_.empty()) return;

  // The cotangents of an order follow the operands that it is taken for.
  const auto start = [&](Pass& pass, std::size_t first_cotangent) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Tensor& cotangent = leaves[first_cotangent + i];
      if (results[i].defined() && cotangent.defined()) pass.start_at(results[i], cotangent);
    }
    results.clear();
  };
  for (const std::vector<bool>& wanted : std::span(wanted_).first(wanted_.size() - 1)) {
    Pass pass(
        {.retain_graph = true, .create_graph = true, .within_op = true, .for_graph_only = true});
    start(pass, wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) pass.capture(leaves[i]);
    }
    pass.run();
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      results.push_back(wanted[i] ? pass.captured(leaves[i]) : Tensor());
    }
  }

  // A dense window of a sum serves as its leaf's gradient, so a weight's is never made twice.
  Pass pass({.accumulate = true, .within_op = true});
  start(pass, gradients.size());
  std::vector<Array> sums;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Array& sum = sums.emplace_back(window(gradients[i], operands_[i], tile));
    if (leaves[i].defined()) leaves[i].requires_grad_(sum.defined());
    if (sum.defined() && sum.dense()) impl_of(op_, leaves[i]).grad = wrap(sum);
  }
  pass.run();
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (!sums[i].defined() || sums[i].dense()) continue;
    const Tensor& gradient = impl_of(op_, leaves[i]).grad;
    if (gradient.defined()) accumulate(sums[i], array_of(op_, gradient), false);
  }
}

void Tiling::add_to(const Array& value, const std::vector<Array>& gradients,
                    const Tensors& operands) const {
  // A sharded operand is gathered once, however many tiles there are.
  std::list<Pins> pins;
  for (const Tensor& operand : operands) {
    pins.emplace_back(op_, std::initializer_list<Use>{reading(optional_array_of(operand))});
  }
  const Scoped recorded(this_thread.records, true);
  const Scoped<const Level*> no_tangents(this_thread.level, nullptr);
  cut_(wanted_.size(), [&](const Tile& tile) { add_tile(tile, value, gradients, operands); });
}

std::vector<Array> Tiling::zero_gradients(const Tensors& operands) const {
  std::vector<Array> sums(results_.size());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (wanted_.back()[i]) sums[i] = zero_gradient(operands[i]);
  }
  return sums;
}

Tiling::Tensors Tiling::record(const Tensors& operands, const std::vector<Array>& results,
                               Footprint footprint) const {
  return record_all(op_, operands, results,
                    [*this](NodeContext& c) { differentiate(c, needed_inputs(c)); }, {},
                    {footprint});
}

void Tiling::differentiate(NodeContext& c, std::vector<bool> wanted) const {
  if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;
  const Tensors operands = operands_and_cotangents(c);
  const Tiling next = derivative(wanted);
  if (NodeContext::recording()) {
    const std::vector<Array> sums = next.zero_gradients(operands);
    next.add_to({}, sums, operands);
    const Tensors gradients = next.record(operands, sums);
    for (std::size_t i = 0; i < gradients.size(); ++i) c.give(i, gradients[i]);
    return;
  }

  // The largest gradient, which is a weight's if there is one, goes straight to where it is summed.
  std::size_t largest = std::find(wanted.begin(), wanted.end(), true) - wanted.begin();
  for (std::size_t i = largest; i < wanted.size(); ++i) {
    if (wanted[i] && operands[i].numel() > operands[largest].numel()) largest = i;
  }
  wanted[largest] = false;
  std::vector<Array> sums = derivative(wanted).zero_gradients(operands);
  c.write(largest, [&](const Array& sum, bool fresh) {
    const bool wide = sum.dtype() == widened(sum.dtype());
    if (wide && fresh) assign(sum, Scalar(0));
    sums[largest] = wide ? sum : zero_gradient(operands[largest]);
    next.add_to({}, sums, operands);
    if (!wide) accumulate(sum, sums[largest], fresh);
    sums[largest] = {};
  });
  for (std::size_t i = 0; i < sums.size(); ++i) c.give(i, wrap(std::move(sums[i])));
}

}  // namespace shardgrad::detail
