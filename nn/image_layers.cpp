#include "shardgrad/nn/image_layers.h"

#include <cmath>

#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {
namespace {

/// A weight of [whole, split / groups, height, width], of zeros.
Tensor filters(const char* layer, std::int64_t whole, std::int64_t split, const Dims& kernel,
               std::int64_t groups) {
  if (groups < 1 || whole % groups != 0 || split % groups != 0) {
    detail::fail("{}: {} and {} channels do not both split into {} groups", layer, whole, split,
                 groups);
  }
  if (kernel.empty() || kernel.size() > 2 || kernel[0] < 1 || kernel.back() < 1) {
    detail::fail("{}: the kernel size is {}, and must be one or two positive numbers", layer,
                 kernel);
  }
  return parameter({whole, split / groups, kernel[0], kernel.back()});
}

void initialise(const Tensor& weight, const Tensor& bias) {
  const auto fan_in = static_cast<double>(weight.size(1) * weight.size(2) * weight.size(3));
  const double bound = fan_in > 0 ? 1 / std::sqrt(fan_in) : 0;
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

}  // namespace

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
               const Conv2dOptions& options)
    : weight(filters("Conv2d", out_channels, in_channels, kernel_size, options.groups)),
      bias(options.bias ? parameter(out_channels) : Tensor()),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  initialise(weight, bias);
}

void Conv2d::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor Conv2d::operator()(const Tensor& x) const { return conv2d(x, weight, bias, options_); }

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                 const Dims& kernel_size, const ConvTranspose2dOptions& options)
    : weight(filters("ConvTranspose2d", in_channels, out_channels, kernel_size, options.groups)),
      bias(options.bias ? parameter(out_channels) : Tensor()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  initialise(weight, bias);
}

void ConvTranspose2d::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor ConvTranspose2d::operator()(const Tensor& x) const {
  return conv_transpose2d(x, weight, bias, options_);
}

}  // namespace shardgrad::nn
