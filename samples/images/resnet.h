#pragma once

#include <shardgrad/shardgrad.h>

#include <array>

/// ResNet-18 (He and others, 2016), with the parameter names of timm and torchvision.
namespace samples {

namespace sg = shardgrad;

struct ResNetOptions {
  std::int64_t classes = 1000;
  std::int64_t width = 64;  ///< The channels of the first stage.
  sg::Ranks across{};       ///< Whose samples make a batch for the norms.
  /// For images such as CIFAR's: the first layer is 3 × 3, and neither strides nor is pooled.
  bool small_images = false;
};

struct ResidualBlock : sg::nn::Module {
  ResidualBlock(std::int64_t in, std::int64_t out, const sg::Ranks& across)
      : conv1(in, out, 3, {.stride = out / in, .padding = 1, .bias = false}),
        conv2(out, out, 3, {.padding = 1, .bias = false}),
        bn1(out, {.across = across}),
        bn2(out, {.across = across}) {
    if (in == out) return;
    downsample.append(sg::nn::Conv2d(in, out, 1, {.stride = 2, .bias = false}));
    downsample.append(sg::nn::BatchNorm2d(out, {.across = across}));
  }

  void visit(sg::nn::Visitor& v) override {
    v("conv1", conv1);
    v("bn1", bn1);
    v("conv2", conv2);
    v("bn2", bn2);
    v("downsample", downsample);
  }

  sg::Tensor operator()(const sg::Tensor& x) const {
    const sg::Tensor change = bn2(conv2(bn1(conv1(x)).relu()));
    return (change + downsample(x)).relu();
  }

  sg::nn::Conv2d conv1, conv2;
  sg::nn::BatchNorm2d bn1, bn2;
  sg::nn::Sequential downsample;
};

struct ResNet18 : sg::nn::Module {
  explicit ResNet18(const ResNetOptions& options = {})
      : conv1(
            options.small_images
                ? sg::nn::Conv2d(3, options.width, 3, {.padding = 1, .bias = false})
                : sg::nn::Conv2d(3, options.width, 7, {.stride = 2, .padding = 3, .bias = false})),
        bn1(options.width, {.across = options.across}),
        fc(8 * options.width, options.classes),
        pools(!options.small_images) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const std::int64_t out = options.width << i;
      stages[i].append(ResidualBlock(i == 0 ? out : out / 2, out, options.across));
      stages[i].append(ResidualBlock(out, out, options.across));
    }
  }

  void visit(sg::nn::Visitor& v) override {
    v("conv1", conv1);
    v("bn1", bn1);
    for (std::size_t i = 0; i < stages.size(); ++i) v("layer" + std::to_string(i + 1), stages[i]);
    v("fc", fc);
  }

  /// The logits of images of [batch, 3, height, width].
  sg::Tensor operator()(const sg::Tensor& images) const {
    sg::Tensor x = bn1(conv1(images)).relu();
    if (pools) x = sg::max_pool2d(x, 3, {.stride = 2, .padding = 1});
    for (const sg::nn::Sequential& stage : stages) x = stage(x);
    return fc(sg::adaptive_avg_pool2d(x, 1).flatten(1));
  }

  sg::nn::Conv2d conv1;
  sg::nn::BatchNorm2d bn1;
  std::array<sg::nn::Sequential, 4> stages;
  sg::nn::Linear fc;
  bool pools;
};

}  // namespace samples
