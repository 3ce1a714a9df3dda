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
enum LossOperand : std::uint8_t { Hidden, Weight, Target, ClassWeights, Bias, Places };

/// The options for a block's loss, whose tensors are among the operands. A mean is taken later.
CrossEntropyOptions for_blocks(const CrossEntropyOptions& options) {
  return {{},
          options.ignore_index,
          options.reduction == Reduction::None ? Reduction::None : Reduction::Sum,
          options.label_smoothing};
}

/// The loss of some rows, which start at row `first` of the batch.
Tensor block_loss(const Tensors& operands, std::int64_t first, CrossEntropyOptions options) {
  const Tensor logits = project("linear", operands[Hidden], operands[Weight],
                                {.transposed = true, .bias = operands[Bias], .padded = true});
  options.linear_bias = {};
  options.weight = operands[ClassWeights];
  try {
    return cross_entropy(logits, operands[Target], options);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& cause) {
    fail("{}, counting rows from {}: {}", kLinearLoss, first, cause.what());
  }
}

/// Each row's loss, or their sum, by blocks of nearly equal size.
Tiling tiling_of(const Tensor& target, std::int64_t classes, std::int64_t block,
                 const CrossEntropyOptions& options) {
  const std::int64_t rows = target.size(0);
  constexpr std::int64_t kRow = 0;
  constexpr std::int64_t kUncut = Tiling::kUncut;

  // Each order above the first holds more arrays of a block's size, so its blocks are halved.
  const auto cut = [=](std::size_t order, FunctionRef<void(const Tiling::Tile&)> visit) {
    const std::int64_t logits = block >> (std::clamp<std::size_t>(order, 1, 5) - 1);
    Tiling::cut_evenly(rows, logits / classes, visit);
  };
  return {
      kLinearLoss,
      {{kRow, kUncut}, {kUncut, kUncut}, Tiling::leading_axes(target.dim(), 1), {kUncut}, {kUncut}},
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
  for (const LossOperand i : {Hidden, Bias}) {
    wanted[i] = is_grad_enabled() && operands[i].defined() && operands[i].requires_grad();
  }
  // Unless the weight's slope would take more room than all the logits and their gradient.
  wanted[Weight] =
      is_grad_enabled() && operands[Weight].requires_grad() && hidden.size(1) <= 2 * hidden.size(0);

  const Array total = zero_losses({}, hidden);
  std::vector<Array> slopes(Places);
  if (wanted[Hidden] || wanted[Weight] || wanted[Bias]) {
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

Tensor row_by_row(const Tensors& operands, std::int64_t block, const CrossEntropyOptions& options) {
  const auto tiling = [block, options](const Tensor& target, const Tensor& weight) {
    return tiling_of(target, weight.size(0), block, options);
  };
  const Array losses = zero_losses(operands[Hidden].size(0), operands[Hidden]);
  tiling(operands[Target], operands[Weight]).add_to(losses, {}, operands);
  const auto derivative = [tiling](NodeContext& c) {
    tiling(c.saved(Target), c.saved(Weight)).differentiate(c, needed_inputs(c));
  };
  const Footprint footprint = Footprint::leading(1).with_weights({Weight, ClassWeights, Bias},
                                                                 {Weight, ClassWeights, Bias});
  return record_all(kLinearLoss, operands, {losses}, derivative, {}, {footprint})[0];
}

/// The losses or their sum, in forward mode. A block's logits serve their own tangent too.
Tensor with_tangents(const Tensors& operands, std::int64_t block,
                     const CrossEntropyOptions& options) {
  const bool each_row = options.reduction == Reduction::None;
  const std::int64_t rows = std::max<std::int64_t>(block / operands[Weight].size(0), 1);
  const Tensors targets = split(operands[Target], rows);
  Tensors losses;
  for (const Tensor& hidden : split(operands[Hidden], rows)) {
    const auto loss = [first = rows * std::ssize(losses), options](const Tensors& part) {
      return Tensors{block_loss(part, first, options)};
    };
    losses.push_back(checkpoint(loss, {hidden, operands[Weight], targets[losses.size()],
                                       operands[ClassWeights], operands[Bias]})[0]);
  }
  return each_row ? cat(losses) : sum(stack(losses));
}

/// The shape of the losses.
Dims checked_rows(const Tensor& hidden, const Tensor& weight, const Tensor& bias,
                  const Tensor& target) {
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
  if (bias.defined() && (bias.dtype() != weight.dtype() || bias.shape() != Dims{weight.size(0)})) {
    fail("{}: a bias of {} {} does not fit a weight of {} {}", kLinearLoss, bias.dtype(),
         bias.shape(), weight.dtype(), weight.shape());
  }
  const Dims rows = subshape(shape, 0, shape.size() - 1);
  Dims logits = rows;
  logits.push_back(weight.size(0));
  const DType dtype = array_of(kLinearLoss, target).dtype();
  if (dtype == DType::Bool || target.shape() != (dtype == DType::Int64 ? rows : logits)) {
    fail("{}: hidden states of {} need int64 labels of {} or probabilities of {}, not {} of {}",
         kLinearLoss, shape, rows, logits, dtype, target.shape());
  }
  return rows;
}

}  // namespace

Tensor detail::cross_entropy_by_blocks(const Tensor& hidden, const Tensor& weight,
                                       const Tensor& target, const CrossEntropyOptions& options,
                                       std::int64_t block) {
  const Dims shape = checked_rows(hidden, weight, options.linear_bias, target);
  const std::int64_t rows = count(shape);
  const std::int64_t classes = weight.size(0);
  check_options(kLinearLoss, options, classes);
  const bool labelled = target.dtype() == DType::Int64;
  const Tensors operands{reshape(hidden, {rows, weight.size(1)}), weight,
                         reshape(target, labelled ? Dims{rows} : Dims{rows, classes}),
                         options.weight, options.linear_bias};
  const bool each_row = options.reduction == Reduction::None;
  if (classes == 0 || rows <= block / classes) {
    const Tensor loss = block_loss(operands, 0, options);
    return each_row ? reshape(loss, shape) : loss;
  }
  const CrossEntropyOptions plain = for_blocks(options);
  Tensor losses = std::any_of(operands.begin(), operands.end(), has_tangent)
                      ? with_tangents(operands, block, plain)
                  : each_row
                      ? row_by_row(operands, block, plain)
                      : total_loss(tiling_of(operands[Target], classes, block, plain), operands);
  if (options.reduction == Reduction::Mean) {
    losses = labelled ? mean_by_labels(losses, operands[Target], options) : losses / rows;
  }
  if (!labelled) losses = to(losses, promote(hidden.dtype(), target.dtype()));
  return each_row ? reshape(losses, shape) : losses;
}

Tensor linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& target,
                            const CrossEntropyOptions& options) {
  const DType dtype = kernel_dtype(array_of(kLinearLoss, hidden));
  return cross_entropy_by_blocks(
      hidden, weight, target, options,
      traits(hidden.device()).product_block_bytes / static_cast<std::int64_t>(element_size(dtype)));
}

}  // namespace shardgrad
