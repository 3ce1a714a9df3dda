#include "shardgrad/autograd/ops/parts/batch_norm.h"

#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/channel_norm.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/batch_norm.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_operands(const Tensor& x, const std::array<Tensor, 4>& vectors,
                    const BatchNormOptions& options) {
  if (floating_array_of(kBatchNorm, x).rank() < 2) {
    fail("{}: {} is not [batch, channels, ...]", kBatchNorm, x.shape());
  }
  constexpr std::array names{"running mean", "running variance", "weight", "bias"};
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    const Tensor& vector = vectors[i];
    if (!vector.defined()) continue;
    if (floating_array_of(kBatchNorm, vector).shape != Dims{x.size(1)} ||
        vector.device() != x.device()) {
      fail("{}: a {} of {} on {} does not fit the channels of {} on {}", kBatchNorm, names[i],
           vector.shape(), vector.device(), x.shape(), x.device());
    }
    if (options.training && i < 2 && (vector.requires_grad() || has_tangent(vector))) {
      fail("{}: the {} requires a gradient; show it to the visitor as a buffer", kBatchNorm,
           names[i]);
    }
  }
  if (vectors[0].defined() != vectors[1].defined() || !(options.training || vectors[0].defined())) {
    fail("{}: a running statistic is undefined; give both, or in training neither", kBatchNorm);
  }
  if (!(options.eps >= 0 && options.momentum >= 0 && options.momentum <= 1)) {
    fail("{}: eps is {} and the momentum {}; they must be 0 or more, and from 0 to 1", kBatchNorm,
         options.eps, options.momentum);
  }
}

void check_counter(const Tensor& batches) {
  if (batches.defined() && batches.numel() != 1) {
    fail("{}: the number of batches has the shape {}, and must be one number", kBatchNorm,
         batches.shape());
  }
}

/// For running statistics that are themselves differentiated.
Tensor by_running_formula(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                          const Tensor& bias, double eps) {
  const Axis axis = axis_of(x.shape(), 1);
  const DType wide = widened(x.dtype());
  const auto column = [&](const Tensor& vector) { return unsqueeze(to(vector, wide), 1); };
  Tensor gain = rsqrt(to(running.variance, DType::Float64) + eps);
  if (weight.defined()) gain = gain * weight;
  const Tensor rows = reshape(to(x, wide), {axis.outer, axis.length, axis.inner});
  const Tensor y = (rows - column(running.mean)) * column(gain);
  return to(reshape(bias.defined() ? y + column(bias) : y, x.shape()), x.dtype());
}

/// The ranks' sums must start from one origin, and not cancel. So a first round finds the mean.
void measure_over_ranks(const Peers& peers, BatchNormPass& pass) {
  const NoGrad unrecorded;
  const auto totals = [&] {
    pass.sum();
    return sum_on_all(peers, Meeting(kBatchNorm), wrap(pass.own_totals()));
  };
  pass.origin = filled(pass.x.shape[1], 0, DType::Float64, pass.x.device());
  pass.origin = array_of(kBatchNorm, totals()[0].select(1, 0) / pass.count);
  pass.totals = array_of(kBatchNorm, totals());
}

/// The ranks must be at the same layer, and not merely at one of the same width.
Meeting meeting_at(std::int64_t layer, std::initializer_list<const Tensor*> tensors) {
  Meeting meeting(kBatchNorm);
  for (const Tensor* tensor : tensors) {
    if (tensor->defined() && tensor->is_sharded()) return meeting.on(array_of(kBatchNorm, *tensor));
  }
  return meeting.with("layer", static_cast<double>(layer));
}

Tensor normalise_batch(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                       const Tensor& bias, const BatchNormOptions& options, std::int64_t layer) {
  check_operands(x, {running.mean, running.variance, weight, bias}, options);
  check_counter(running.batches);
  if (!options.training &&
      (is_differentiated(running.mean) || is_differentiated(running.variance))) {
    return by_running_formula(x, running, weight, bias, options.eps);
  }
  BatchNormPass pass{.eps = options.eps,
                     .x = array_of(kBatchNorm, x),
                     .weight = optional_array_of(weight),
                     .bias = optional_array_of(bias)};
  ChannelNorm norm{.eps = options.eps, .of_batch = options.training};
  const Array y = Array::empty(kBatchNorm, x.shape(), x.dtype(), x.device());
  pass.statistics =
      Array::empty(kBatchNorm, {x.size(1), BatchNormCall::kStatistics}, DType::Float64, x.device());
  const Peers peers = Peers::of(options.across);
  if (options.training) {
    const Axis axis = axis_of(x.shape(), 1);
    Peers::Tally batch{axis.outer * axis.inner, is_differentiated(x)};
    if (peers) {
      batch =
          peers.tally(peers.among(in_these_modes(meeting_at(layer, {&weight, &bias, &running.mean}))
                                      .flag(batch.raised)),
                      batch.total);
    }
    if (batch.total == 1) {
      fail("{}: {} has one value a channel, and so no variance; call eval(), or use a larger batch",
           kBatchNorm, x.shape());
    }
    pass.count = static_cast<double>(batch.total);
    if (batch.total > 0) {
      peers ? measure_over_ranks(peers, pass) : pass.sum();
      if (batch.raised) norm = {options.eps, pass.count, peers, batch.call, true};
    }
  } else {
    pass.origin = array_of(kBatchNorm, running.mean);
    pass.variance = array_of(kBatchNorm, running.variance);
  }

  pass.finish({{{{}, y}}});
  if (options.training) running.follow(pass, options.momentum, peers && peers.is_everyone());
  return record_channel_norm(norm, y, pass.statistics, x, weight, bias);
}

}  // namespace

Tensor detail::counting_batch_norm(const Tensor& x, const RunningStatistics& running,
                                   const Tensor& weight, const Tensor& bias,
                                   const BatchNormOptions& options, std::int64_t layer) {
  Tensor y;
  const auto work = [&] { y = normalise_batch(x, running, weight, bias, options, layer); };
  const Peers peers = Peers::of(options.across);
  if (!options.training || Invocation::replays()) {
    work();
  } else if (peers) {
    peers.job->prepare(Meeting(kBatchNorm), work);
  } else {
    checked_by_all(kBatchNorm, {&running.mean, 1}, work);
  }
  return y;
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return counting_batch_norm(x, {running_mean, running_var}, weight, bias, options, 0);
}

}  // namespace shardgrad
