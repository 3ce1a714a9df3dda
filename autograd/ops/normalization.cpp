#include "shardgrad/autograd/ops/normalization.h"

#include <algorithm>
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/layer_norm.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_factor(const char* op, const char* name, const Tensor& factor, const Tensor& x,
                  const Dims& shape) {
  if (factor.defined() && (factor.shape() != shape || factor.dtype() != x.dtype())) {
    fail("{}: the {} must be {} of shape {}, not {} of shape {}", op, name, x.dtype(), shape,
         factor.dtype(), factor.shape());
  }
}

void check_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail("{}: eps is {}, and cannot be negative", op, eps);
}

/// Normalises the last dimensions of x, which must have `shape`.
Tensor normalise(const RowNorm& norm, const Tensor& x, const Dims& shape, const Tensor& weight,
                 const Tensor& bias) {
  const Dims& whole = floating_array_of(norm.op, x).shape;
  const std::size_t first = whole.size() - shape.size();
  if (first >= whole.size() || subshape(whole, first, whole.size()) != shape) {
    fail("{}: the input's shape {} does not end in {}", norm.op, whole, shape);
  }
  check_factor(norm.op, "weight", weight, x, shape);
  check_factor(norm.op, "bias", bias, x, shape);
  check_eps(norm.op, norm.eps);
  const auto flat = [](const Tensor& factor) {
    return factor.defined() ? factor.flatten() : factor;
  };
  const Tensor rows = x.flatten(static_cast<std::int64_t>(first));
  return normalise_rows(norm, rows, flat(weight), flat(bias)).reshape(whole);
}

Tensor normalise_groups(const char* op, const Tensor& x, std::int64_t num_groups,
                        const Tensor& weight, const Tensor& bias, double eps) {
  const Dims& shape = x.shape();
  check_factor(op, "weight", weight, x, shape[1]);
  check_factor(op, "bias", bias, x, shape[1]);
  check_eps(op, eps);
  const Axis channels = axis_of(shape, 1);
  const std::int64_t group = channels.length / num_groups * channels.inner;
  Tensor y = normalise_rows({op, eps}, x.reshape({channels.outer, num_groups, group}))
                 .reshape({channels.outer, channels.length, channels.inner});
  if (weight.defined()) y = y * weight.unsqueeze(1);
  if (bias.defined()) y = y + bias.unsqueeze(1);
  return y.reshape(shape);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return normalise({"layer_norm", eps}, x, normalized_shape, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  const double precision = array_of("rms_norm", x).dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23;
  return normalise({.op = "rms_norm", .eps = eps.value_or(precision), .centred = false}, x,
                   normalized_shape, weight, {});
}

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const Dims& shape = floating_array_of("group_norm", x).shape;
  if (shape.size() < 2 || num_groups < 1 || shape[1] % num_groups != 0) {
    fail("group_norm: {} is not [batch, channels, ...] with channels for {} equal groups", shape,
         num_groups);
  }
  return normalise_groups("group_norm", x, num_groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  constexpr const char* op = "instance_norm";
  const Dims& shape = floating_array_of(op, x).shape;
  if (shape.size() < 3 || axis_of(shape, 1).inner == 1) {
    fail("{}: {} is not [batch, channels, ...] with several values a channel", op, shape);
  }
  return normalise_groups(op, x, std::max<std::int64_t>(shape[1], 1), weight, bias, eps);
}

}  // namespace shardgrad
