// What the op table's small images do not reach: tiles, memory and mistakes.

#include "tests/autograd/support/orders.h"

using namespace testing;

namespace {

using sg::Tensor;
using sg::zeros;

Tensor leaf(const sg::Dims& shape) {
  return sg::randn(shape, {sg::DType::Float32}).requires_grad_();
}

/// A convolution of 3 × 2 × 3 with a stride of 2 in depth, as a sum over its taps.
Tensor tap_by_tap(const Tensors& in) {
  const Tensor padded = sg::pad(in[0], {1, 1, 1, 1, 1, 1});
  Tensor sum = zeros({});
  for (std::int64_t tap = 0; tap < 18; ++tap) {
    const Tensor under = padded.slice(2, tap / 6, tap / 6 + in[0].size(2), 2)
                             .slice(3, tap / 3 % 2, tap / 3 % 2 + in[0].size(3) + 1)
                             .slice(4, tap % 3, tap % 3 + in[0].size(4));
    sum = sum + sg::einsum("bcdhw,fc->bfdhw", {under, in[1].flatten(2).select(2, tap)});
  }
  return sum;
}

}  // namespace

TEST_CASE("a convolution in tiles equals the sum over its taps", "[cpu]") {
  // These are cut between images, planes, rows and columns.
  const sg::Dims shape = GENERATE(sg::Dims{11, 16, 5, 5, 5}, sg::Dims{2, 16, 9, 15, 15},
                                  sg::Dims{1, 16, 2, 40, 30}, sg::Dims{1, 16, 1, 1, 1000});
  const Tensors x{seeded(shape, 1).requires_grad_(),
                  (seeded({2, 16, 3, 2, 3}, 2) / 16).requires_grad_()};
  const auto convolved = [](const Tensors& in) {
    return sg::conv3d(in[0], in[1], {}, {.stride = {2, 1, 1}, .padding = 1});
  };
  check_same_to(2, convolved, tap_by_tap, x);
}

TEST_CASE("Winograd's convolutions in float32 equal the unfolded ones in float64", "[cpu]") {
  // Cut between images or rows or not at all, with odd sides, and channels that fill no vector.
  const sg::Dims shape = GENERATE(sg::Dims{35, 33, 7, 6}, sg::Dims{2, 32, 37, 41},
                                  sg::Dims{1, 41, 4, 600}, sg::Dims{32, 32, 4, 4});
  const sg::Dims padding = GENERATE(sg::Dims{0, 0}, sg::Dims{1, 1}, sg::Dims{5, 2});
  // With small whole numbers every sum is exact, though the transforms halve them.
  const auto results = [&](sg::DType dtype) {
    const auto whole = [dtype](const sg::Dims& sides, std::uint64_t seed) {
      return sg::round(seeded(sides, seed)).to(dtype).requires_grad_();
    };
    const Tensor x = whole(shape, 1), weight = whole({35, shape[1], 3, 3}, 2);
    const Tensor y = sg::conv2d(x, weight, {}, {.padding = padding});
    // Two uses, so that each gradient is both written and added to.
    const Tensor twice = y + sg::conv2d(x, weight, {}, {.padding = padding});
    const Tensors slopes = sg::grad((twice * whole(y.shape(), 3)).sum(), {x, weight});
    return Tensors{y, slopes[0], slopes[1]};
  };
  const Tensors fast = results(sg::DType::Float32), plain = results(sg::DType::Float64);
  for (std::size_t i = 0; i < fast.size(); ++i) CHECK(distance(fast[i], plain[i]) == 0);
}

TEST_CASE("Winograd's convolutions round little, on any number of threads", "[cpu]") {
  const Tensor x = seeded({2, 64, 24, 24}, 1), weight = seeded({64, 64, 3, 3}, 2) / 24;
  const auto in = [&](sg::DType dtype) { return sg::conv2d(x.to(dtype), weight.to(dtype)); };
  const Tensor alone = in(sg::DType::Float32);
  CHECK(distance(alone, in(sg::DType::Float64)) < 5e-6);
  CHECK(distance(in(sg::DType::BFloat16), alone) < 3e-2);
  sg::set_num_threads(3);
  CHECK(distance(in(sg::DType::Float32), alone) < 5e-6);
  sg::set_num_threads(1);
}

TEST_CASE("Winograd's transforms stay small for very many filters", "[cpu][large]") {
  // The result takes 32 MiB, and its transform would take 128.
  const Tensor x = leaf({1, 32, 34, 34}), weight = leaf({8192, 32, 3, 3});
  CHECK(rise_of([&] { sg::conv2d(x, weight); }) < std::size_t{66} << 20);
}

TEST_CASE("a convolution keeps no unfolded input at any order", "[cpu][large]") {
  // The input takes 1 MiB, and would take 49 unfolded.
  const Tensors x{leaf({4, 1, 256, 256}), leaf({1, 1, 7, 7})};
  const auto convolved = [](const Tensors& in) {
    return sg::conv2d(in[0], in[1], {}, {.padding = 3});
  };
  const auto transposed = [](const Tensors& in) { return sg::conv_transpose2d(in[0], in[1]); };
  for (const auto& [order, most] : {std::pair{1, 6}, {2, 12}, {3, 24}}) {
    CHECK(mib_to(order, convolved, x) < most);
    CHECK(mib_to(order, transposed, x) < most);
  }
}

TEST_CASE("a late layer of a ResNet trains in 100 MiB, and four layers on 64³ in 250",
          "[cpu][large]") {
  sg::set_default_dtype(sg::DType::Float32);
  const auto mib_to_train = [](const sg::nn::Sequential& model, const sg::Dims& shape) {
    return static_cast<double>(rise_of([&] { model(leaf(shape)).square().mean().backward(); })) /
           kMiB;
  };
  CHECK(mib_to_train(sg::nn::Sequential{sg::nn::Conv2d(512, 512, 3, {.padding = 1})},
                     {128, 512, 4, 4}) < 100);
  const auto layer = [] { return sg::nn::Conv3d(16, 16, 3, {.padding = 1}); };
  CHECK(mib_to_train(
            sg::nn::Sequential{layer(), sg::relu, layer(), sg::relu, layer(), sg::relu, layer()},
            {1, 16, 64, 64, 64}) < 250);
}

TEST_CASE("a scale factor takes the pixels that PyTorch's does") {
  const Tensor line = (sg::arange(100) * 1.0).reshape({1, 1, -1});
  CHECK(sg::interpolate(line, {.scale_factor = {1.1}})[0][0][33].item<double>() == 30);
  CHECK(
      distance(sg::interpolate(line, {.scale_factor = {1.001}, .mode = sg::Interpolation::Linear}),
               line) == 0);
}

TEST_CASE("bad images, windows and margins") {
  const Tensor line = zeros({1, 2, 4});
  CHECK_ERROR(sg::conv3d(line, zeros({1, 2, 1, 1, 1})), "conv3d: [1, 2, 4] is neither");
  CHECK_ERROR(sg::conv1d(line, zeros({1, 2, 1, 1})), "which is [out, in / groups, length]");
  CHECK_ERROR(sg::conv1d(line, zeros({1, 2, 3}), {}, {.dilation = 2}), "spans [5] overhangs");
  CHECK_ERROR(sg::conv1d(line, zeros({1, 2, 3}), {}, {.stride = {1, 1}}), "must be one number");
  CHECK_ERROR(sg::avg_pool1d(line, 2, {.dilation = 2}), "a mean has no dilation");
  CHECK_ERROR(sg::avg_pool1d(line, 2, {.divisor_override = 0}), "the divisor cannot be 0");
  CHECK_ERROR(sg::max_pool1d(line, 2, {.count_include_pad = false}), "options of a mean");
  CHECK_ERROR(sg::max_pool1d(line, 2, {.padding = 1, .dilation = 5}), "can step over");
  CHECK_ERROR(sg::adaptive_avg_pool1d(line, 0), "the output size is [0]");
  CHECK_ERROR(sg::interpolate(line, {}), "either a size or a scale factor");
  CHECK_ERROR(sg::interpolate(line, {.scale_factor = {0.1}}), "a scale factor of 0.1");
  CHECK_ERROR(sg::interpolate(line, {.scale_factor = {NAN}}), "a scale factor of nan");
  CHECK_ERROR(sg::interpolate(line, {.size = 2, .align_corners = true}),
              "only a linear or cubic mode");
  CHECK_ERROR(sg::reflection_pad(line, {4, 0}), "a width of 4 needs a size of 5");
  CHECK_ERROR(sg::circular_pad(line, {0, 5}), "a width of 5 needs a size of 5");
  CHECK_ERROR(sg::replication_pad(zeros(0), {1, 0}), "needs a size of 1");
}

TEST_CASE("a huge or infinite pixel spoils no result that does not use it", "[cpu]") {
  const Tensor x = sg::ones({1, 32, 16, 16}, {sg::DType::Float32});
  const Tensor identity = zeros({32, 32, 3, 3}, {sg::DType::Float32});
  x[0][0][8][8].fill_(-INFINITY);
  CHECK_FALSE(sg::isnan(sg::conv2d(x, identity + 0.1, {}, {.padding = 1})).any().item<bool>());
  x[0][0][8][8].fill_(1e9);
  CHECK(sg::conv2d(x, identity + 0.125, {}, {.padding = 1})[0][0][10][10].item<double>() == 36);
  identity[0][0][1][1].fill_(1);
  CHECK(sg::conv2d(x, identity, {}, {.padding = 1})[0][0][8][9].item<double>() == 1);
}
