#include "shardgrad/autograd/checkpoint.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/tiling.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

constexpr const char* kLinearLoss = "linear_cross_entropy";

/// The places of the operands.
enum LossOperand : std::uint8_t { Hidden, Weight, Labels, ClassWeights, Places };

/// The loss of some rows, which start at row `first` of the batch.
Tensor block_loss(const Tensors& operands, std::int64_t first, CrossEntropyOptions options) {
  const Tensor logits =
      project("linear", operands[Hidden], operands[Weight], {.transposed = true, .padded = true});
  options.weight = operands[ClassWeights];
  try {
    return cross_entropy(logits, operands[Labels], options);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& cause) {
    fail("{}, counting rows from {}: {}", kLinearLoss, first, cause.what());
  }
}

/// Each row's loss, or their sum, by blocks of nearly equal size.
Tiling tiling_of(std::int64_t rows, std::int64_t classes, std::int64_t block,
                 CrossEntropyOptions options) {
  constexpr std::int64_t kRow = 0;
  constexpr std::int64_t kUncut = Tiling::kUncut;
  options.weight = {};
  if (options.reduction == Reduction::Mean) options.reduction = Reduction::Sum;
  // Each order above the first holds more arrays of a block's size, so its blocks are halved.
  const auto cut = [=](std::size_t order, FunctionRef<void(const Tiling::Tile&)> visit) {
    const std::int64_t logits = block >> (std::clamp<std::size_t>(order, 1, 5) - 1);
    Tiling::cut_evenly(rows, logits / classes, visit);
  };
  return {kLinearLoss,
          {{kRow, kUncut}, {kUncut, kUncut}, {kRow}, {kUncut}},
          options.reduction == Reduction::None ? Dims{kRow} : Dims(),
          cut,
          [options](const Tiling::Tile& tile, const Tensors& windows) {
            return block_loss(windows, tile[kRow].begin, options);
          }};
}

Array zero_losses(const Dims& shape, const Tensor& hidden) {
  return filled(shape, 0, widened(hidden.dtype()), hidden.device());
}

/// The derivative of a sum of losses, whose node has saved the slopes of some operands after them.
void scale_slopes(const Tiling& tiling, NodeContext& c) {
  std::vector<bool> unknown = needed_inputs(c);
  std::vector<bool> known(Places);
  std::vector<Array> slopes(Places);
  for (std::size_t i = 0; i < Places; ++i) {
    if (c.needs(i)) slopes[i] = optional_array_of(c.saved(Places + i));
    known[i] = slopes[i].defined();
    unknown[i] = unknown[i] && !known[i];
  }
  tiling.differentiate(c, unknown);

  const Tensor& g = c.cotangent();
  if (NodeContext::recording()) {
    Tensors operands = operands_and_cotangents(c);
    operands.back() = ones_like(g);
    const Tensors recorded = tiling.derivative(known).record(operands, slopes);
    for (std::size_t i = 0; i < Places; ++i) {
      if (known[i]) c.give(i, recorded[i] * g);
    }
    return;
  }
  for (std::size_t i = 0; i < Places; ++i) {
    if (!known[i]) continue;
    c.write(i, [&](const Array& sum, bool fresh) {
      if (fresh) return map<functors::Mul>(kLinearLoss, sum, {slopes[i], array_of(kLinearLoss, g)});
      map<functors::AddScaled>(kLinearLoss, sum, {sum, slopes[i], array_of(kLinearLoss, g)});
    });
  }
}

/// The sum of the losses. Its gradients differ from its slopes only by a factor, so the slopes are
/// found while each block's logits are at hand, and backward need not compute those again.
Tensor total_loss(const Tiling& tiling, const Tensors& operands) {
  const Tensor& hidden = operands[Hidden];
  std::vector<bool> wanted(Places);
  wanted[Hidden] = is_grad_enabled() && hidden.requires_grad();
  // Unless the weight's slope would take more room than all the logits and their gradient.
  wanted[Weight] =
      is_grad_enabled() && operands[Weight].requires_grad() && hidden.size(1) <= 2 * hidden.size(0);

  const Array total = zero_losses({}, hidden);
  std::vector<Array> slopes(Places);
  if (wanted[Hidden] || wanted[Weight]) {
    Tensors seeded = operands;
    seeded.push_back(ones_like(wrap(total)));
    const Tiling derivative = tiling.derivative(wanted);
    slopes = derivative.zero_gradients(seeded);
    derivative.add_to(total, slopes, seeded);
  } else {
    tiling.add_to(total, {}, operands);
  }
  return record_all(kLinearLoss, operands, {total}, std::bind_front(scale_slopes, tiling),
                    slopes)[0];
}

Tensor row_by_row(const Tensors& operands, std::int64_t block, CrossEntropyOptions options) {
  options.weight = {};
  const auto tiling = [block, options](const Tensor& hidden, const Tensor& weight) {
    return tiling_of(hidden.size(0), weight.size(0), block, options);
  };
  const Array losses = zero_losses(operands[Hidden].size(0), operands[Hidden]);
  tiling(operands[Hidden], operands[Weight]).add_to(losses, {}, operands);
  const auto derivative = [tiling](NodeContext& c) {
    tiling(c.saved(Hidden), c.saved(Weight)).differentiate(c, needed_inputs(c));
  };
  const Footprint footprint =
      Footprint::leading(1).with_weights({Weight, ClassWeights}, {Weight, ClassWeights});
  return record_all(kLinearLoss, operands, {losses}, derivative, {}, {footprint})[0];
}

/// The losses or their sum, in forward mode. A block's logits serve their own tangent too.
Tensor with_tangents(const Tensors& operands, std::int64_t block, CrossEntropyOptions options) {
  const bool each_row = options.reduction == Reduction::None;
  options.weight = {};
  options.reduction = each_row ? Reduction::None : Reduction::Sum;
  const std::int64_t rows = std::max<std::int64_t>(block / operands[Weight].size(0), 1);
  const Tensors labels = split(operands[Labels], rows);
  Tensors losses;
  for (const Tensor& hidden : split(operands[Hidden], rows)) {
    const auto loss = [first = rows * std::ssize(losses), options](const Tensors& part) {
      return Tensors{block_loss(part, first, options)};
    };
    losses.push_back(checkpoint(
        loss, {hidden, operands[Weight], labels[losses.size()], operands[ClassWeights]})[0]);
  }
  return each_row ? cat(losses) : sum(stack(losses));
}

void check_factors(const Tensor& hidden, const Tensor& weight, const Tensor& labels) {
  const Dims& shape = floating_array_of(kLinearLoss, hidden).shape;
  if (floating_array_of(kLinearLoss, weight).rank() != 2 || shape.empty() ||
      shape.back() != weight.size(1)) {
    fail("{}: hidden states of {} do not fit a weight of {}, which is [classes, width]",
         kLinearLoss, shape, weight.shape());
  }
  if (hidden.dtype() != weight.dtype()) {
    fail("{}: the hidden states are {} and the weight is {}; convert one with to(dtype)",
         kLinearLoss, hidden.dtype(), weight.dtype());
  }
  const Dims rows = subshape(shape, 0, shape.size() - 1);
  if (array_of(kLinearLoss, labels).dtype() != DType::Int64 || labels.shape() != rows) {
    fail("{}: hidden states of {} need int64 labels of {}, not {} of {}", kLinearLoss, shape, rows,
         labels.dtype(), labels.shape());
  }
}

}  // namespace

Tensor detail::cross_entropy_by_blocks(const Tensor& hidden, const Tensor& weight,
                                       const Tensor& labels, const CrossEntropyOptions& options,
                                       std::int64_t block) {
  check_factors(hidden, weight, labels);
  const std::int64_t rows = labels.numel();
  const std::int64_t classes = weight.size(0);
  check_options(kLinearLoss, options, classes);
  const Tensors operands{reshape(hidden, {rows, weight.size(1)}), weight, flatten(labels),
                         options.weight};
  const bool each_row = options.reduction == Reduction::None;
  if (classes == 0 || rows <= block / classes) {
    const Tensor loss = block_loss(operands, 0, options);
    return each_row ? reshape(loss, labels.shape()) : loss;
  }

  const Tensor losses = std::any_of(operands.begin(), operands.end(), has_tangent)
                            ? with_tangents(operands, block, options)
                        : each_row ? row_by_row(operands, block, options)
                                   : total_loss(tiling_of(rows, classes, block, options), operands);
  if (each_row) return reshape(losses, labels.shape());
  return options.reduction == Reduction::Sum ? losses
                                             : mean_by_labels(losses, operands[Labels], options);
}

Tensor linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                            const CrossEntropyOptions& options) {
  const DType dtype = kernel_dtype(array_of(kLinearLoss, hidden));
  return cross_entropy_by_blocks(
      hidden, weight, labels, options,
      traits(hidden.device()).product_block_bytes / static_cast<std::int64_t>(element_size(dtype)));
}

}  // namespace shardgrad
