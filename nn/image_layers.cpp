#include "shardgrad/nn/image_layers.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {
namespace {

/// A weight of [whole, split / groups, sides...], of zeros.
Tensor filters(const char* layer, std::size_t sides, std::int64_t whole, std::int64_t split,
               const Dims& kernel, std::int64_t groups) {
  if (groups < 1 || whole % groups != 0 || split % groups != 0) {
    detail::fail("{}{}d: {} and {} channels do not both split into {} groups", layer, sides, whole,
                 split, groups);
  }
  if ((kernel.size() != 1 && kernel.size() != sides) ||
      *std::min_element(kernel.begin(), kernel.end()) < 1) {
    detail::fail(
        "{}{}d: the kernel size is {}, and must be one positive number, or one for each side",
        layer, sides, kernel);
  }
  Dims shape{whole, split / groups};
  for (std::size_t i = 0; i < sides; ++i) shape.push_back(kernel[i % kernel.size()]);
  return parameter(shape);
}

void initialise(const Tensor& weight, const Tensor& bias) {
  const auto fan_in = static_cast<double>(detail::axis_of(weight.shape(), 0).inner);
  const double bound = fan_in > 0 ? 1 / std::sqrt(fan_in) : 0;
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

Tensor padded(const Tensor& x, const std::vector<std::int64_t>& widths, PaddingMode mode) {
  if (mode == PaddingMode::Reflect) return reflection_pad(x, widths);
  return mode == PaddingMode::Replicate ? replication_pad(x, widths) : circular_pad(x, widths);
}

}  // namespace

ConvNd::ConvNd(std::size_t sides, std::int64_t in_channels, std::int64_t out_channels,
               const Dims& kernel_size, const Conv2dOptions& options)
    : weight(filters("Conv", sides, out_channels, in_channels, kernel_size, options.groups)),
      bias(options.bias ? parameter(out_channels) : Tensor()),
      sides_(sides),
      options_{options.stride, options.padding, options.dilation, options.groups},
      padding_mode_(options.padding_mode) {
  initialise(weight, bias);
}

void ConvNd::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor ConvNd::operator()(const Tensor& x) const {
  const auto convolve = std::array{conv1d, conv2d, conv3d}[sides_ - 1];
  if (padding_mode_ == PaddingMode::Zeros) return convolve(x, weight, bias, options_);
  const detail::Images images(std::array{"conv1d", "conv2d", "conv3d"}[sides_ - 1], sides_, x);
  const Dims kernel =
      detail::subshape(weight.shape(), std::min<std::size_t>(2, weight.dim()), weight.dim());
  return convolve(padded(x, images.margins(kernel, options_), padding_mode_), weight, bias,
                  {options_.stride, 0, options_.dilation, options_.groups});
}

ConvTransposeNd::ConvTransposeNd(std::size_t sides, std::int64_t in_channels,
                                 std::int64_t out_channels, const Dims& kernel_size,
                                 const ConvTranspose2dOptions& options)
    : weight(
          filters("ConvTranspose", sides, in_channels, out_channels, kernel_size, options.groups)),
      bias(options.bias ? parameter(out_channels) : Tensor()),
      sides_(sides),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  initialise(weight, bias);
}

void ConvTransposeNd::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor ConvTransposeNd::operator()(const Tensor& x) const {
  return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[sides_ - 1](
      x, weight, bias, options_);
}

}  // namespace shardgrad::nn
