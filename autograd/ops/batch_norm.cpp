// Each rank first moves and scales its samples by constants, to z = (x − centre) / unit, so that no
// sum of them cancels or overflows. The result is the same for any such constants. All that follows
// is linear in z, but for arithmetic on one number a channel, which is float64.

#include "shardgrad/autograd/ops/batch_norm.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kBatchNorm = "batch_norm";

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
    if (options.training && i < 2 && vector.requires_grad()) {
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

Tensor exact(const Tensor& vector) { return to(vector, DType::Float64); }

/// A number for each channel, to broadcast against [batch, channels, the rest].
Tensor by_channel(const Tensor& vector, const Tensor& rows) {
  return unsqueeze(to(vector, rows.dtype()), 1);
}

/// Samples as z, and the mean and the variance of the x that they stand for.
struct Measured {
  Tensor z, centre, unit;
  Tensor shift;  ///< The mean less the centre.
  Tensor variance;
  double count = 0;
};

Measured measured(const Tensor& rows, const BatchNormOptions& options) {
  const Dims samples{0, 2};
  const auto own = static_cast<double>(rows.size(0) * rows.size(2));
  const Tensor centre = own > 0 ? mean(rows.detach(), samples) : sum(rows.detach(), samples);
  const Tensor near = rows - unsqueeze(centre, 1);
  const Tensor spread = norm(near.detach(), 2, samples) / std::sqrt(own) + std::sqrt(options.eps);
  const Tensor unit = where(logical_and(spread > 0, isfinite(spread)), spread, 1);
  Measured batch{near / unsqueeze(unit, 1), exact(centre), exact(unit), {}, {}};

  // The sums of x − centre, and of its square.
  const Tensor first = exact(sum(batch.z, samples)) * batch.unit;
  const Tensor second = exact(sum(square(batch.z), samples)) * square(batch.unit);
  const Tensor own_count = full(1, own, {DType::Float64, rows.device()});
  const Tensor totals = options.across.sum(cat({first + own * batch.centre, own_count}));
  batch.count = totals[-1].item<double>();
  const double divisor = std::max(batch.count, 1.0);
  batch.shift = slice(totals, 0, 0, -1) / divisor - batch.centre;
  batch.variance =
      options.across.sum(second - batch.shift * (2 * first - own * batch.shift)) / divisor;
  return batch;
}

void follow(const Measured& batch, const Tensor& running_mean, const Tensor& running_var,
            double momentum) {
  const NoGrad unrecorded;
  const Tensor mean = batch.centre + batch.shift;
  const Tensor unbiased = batch.variance * (batch.count / (batch.count - 1));
  running_mean.lerp_(mean, momentum);
  running_var.lerp_(unbiased, momentum);
}

}  // namespace

Tensor no_adl::batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& weight, const Tensor& bias,
                          const BatchNormOptions& options) {
  check_operands(x, {running_mean, running_var, weight, bias}, options);
  const Axis axis = axis_of(x.shape(), 1);
  const Tensor rows = reshape(widened(kBatchNorm, x), {axis.outer, axis.length, axis.inner});
  Measured batch;
  if (options.training) {
    batch = measured(rows, options);
    if (batch.count == 1) {
      fail("{}: {} has one value a channel, and so no variance; call eval(), or use a larger batch",
           kBatchNorm, x.shape());
    }
    if (running_mean.defined() && batch.count > 0) {
      follow(batch, running_mean, running_var, options.momentum);
    }
  } else {
    batch.z = rows - by_channel(running_mean, rows);
    batch.variance = exact(running_var);
  }

  Tensor gain = rsqrt(batch.variance + options.eps);
  if (weight.defined()) gain = gain * exact(weight);
  Tensor offset = options.training ? -batch.shift * gain : zeros_like(gain);
  if (bias.defined()) offset = offset + exact(bias);
  if (options.training) gain = gain * batch.unit;
  const Tensor y = batch.z * by_channel(gain, rows) + by_channel(offset, rows);
  return to(reshape(y, x.shape()), x.dtype());
}

}  // namespace shardgrad
