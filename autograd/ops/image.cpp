// A convolution is `unfold` and a matrix product, and its transpose a product and `fold`. Those
// two are each other's derivative, so every order follows.

#include "shardgrad/autograd/ops/image.h"

#include <cmath>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// Sums of a few products of such numbers cannot overflow.
constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;

/// An option as {height, width}.
Dims sides(const char* op, const char* name, const Dims& given, std::int64_t least) {
  const auto fits = [&](std::int64_t side) { return side >= least && side <= kLongestSide; };
  if (given.empty() || given.size() > 2 || !fits(given[0]) || !fits(given.back())) {
    fail("{}: the {} is {}, and must be one or two numbers from {} to {}", op, name, given, least,
         kLongestSide);
  }
  return {given[0], given.back()};
}

/// The sizes of an op's input, with or without a batch.
struct Images {
  Images(const char* op, const Tensor& x) : shape(floating_array_of(op, x).shape) {
    if (shape.size() != 3 && shape.size() != 4) {
      fail("{}: {} is neither [batch, channels, height, width] nor [channels, height, width]", op,
           shape);
    }
    batch = shape.size() == 4 ? shape[0] : 1;
    channels = x.size(-3);
    size = sides(op, "size of the images", {x.size(-2), x.size(-1)}, 1);
  }

  /// The shape of a result.
  Dims with(std::int64_t planes, std::int64_t height, std::int64_t width) const {
    return shape.size() == 4 ? Dims{batch, planes, height, width} : Dims{planes, height, width};
  }

  Dims shape, size;
  std::int64_t batch, channels;
};

/// A window whose sides lack their `size` and `out`.
Window window_of(const char* op, const Dims& kernel_size, const ConvOptions& options) {
  const Dims kernel = sides(op, "kernel size", kernel_size, 1);
  const Dims stride = sides(op, "stride", options.stride, 1);
  const Dims padding = sides(op, "padding", options.padding, 0);
  const Dims dilation = sides(op, "dilation", options.dilation, 1);
  const auto side = [&](std::size_t i) {
    return Window::Side{0, kernel[i], stride[i], padding[i], dilation[i], 0};
  };
  return {0, side(0), side(1)};
}

std::int64_t reach(const Window::Side& side) { return side.dilation * (side.kernel - 1) + 1; }

/// The window as it slides over the images.
Window laid_over(const char* op, Window window, const Images& images) {
  window.planes = images.batch * images.channels;
  window.height.size = images.size[0];
  window.width.size = images.size[1];
  for (Window::Side* side : {&window.height, &window.width}) {
    const std::int64_t room = side->size + 2 * side->padding - reach(*side);
    if (room < 0) {
      fail("{}: a kernel that spans {} overhangs images of {} with a padding of {}", op,
           Dims{reach(window.height), reach(window.width)}, images.shape,
           Dims{window.height.padding, window.width.padding});
    }
    side->out = room / side->stride + 1;
  }
  return window;
}

/// Images as [planes, kernel height and width, out height and width], or if `folds` the reverse.
Tensor slide(const char* op, const Tensor& x, const Window& window, bool folds) {
  const Array& in = array_of(op, x);
  const Window::Side& h = window.height;
  const Window::Side& w = window.width;
  const Dims shape = folds ? Dims{window.planes, h.size, w.size}
                           : Dims{window.planes, h.kernel, w.kernel, h.out, w.out};
  Array out = Array::empty(op, shape, in.dtype(), in.device());
  launch(op, {reading(in), writing(out)}, [&](const Launch& call) {
    folds ? call.backend.fold(call.stream, window, call[0], call[1])
          : call.backend.unfold(call.stream, window, call[0], call[1]);
  });
  return record(op, std::move(out), {x}, {}, [op, window, folds](Step& s) {
    s.give(0, slide(op, s.cotangent(), window, !folds).reshape(s.input(0).shape));
  });
}

/// The number of channels that come out.
std::int64_t checked_filters(const char* op, const Tensor& x, const Tensor& weight,
                             const Tensor& bias, std::int64_t groups, bool transposed) {
  const Dims& shape = floating_array_of(op, weight).shape;
  const std::int64_t in = x.size(-3);
  if (groups < 1 || groups > kLongestSide || shape.size() != 4 || shape[0] % groups != 0 ||
      in % groups != 0 || (transposed ? shape[0] != in : shape[1] != in / groups)) {
    fail("{}: an input of {} in {} groups does not fit a weight of {}, which is {}", op, x.shape(),
         groups, shape,
         transposed ? "[in, out / groups, height, width]" : "[out, in / groups, height, width]");
  }
  const std::int64_t out = transposed ? checked_count(op, {shape[1], groups}) : shape[0];
  if (bias.defined() && bias.shape() != Dims{out}) {
    fail("{}: a bias of {} does not fit {} output channels", op, bias.shape(), out);
  }
  for (const Tensor& other : {weight, bias}) {
    if (other.defined() && (other.dtype() != x.dtype() || other.device() != x.device())) {
      fail("{}: its operands are {} on {} and {} on {}; convert one with to()", op, x.dtype(),
           x.device(), other.dtype(), other.device());
    }
  }
  return out;
}

Tensor with_bias(const Tensor& y, const Tensor& bias) {
  return bias.defined() ? y + bias.reshape({bias.numel(), 1, 1}) : y;
}

Window pooling_window(const char* op, const Images& images, const Dims& kernel_size,
                      const PoolOptions& options) {
  const Dims& stride = options.stride.empty() ? kernel_size : options.stride;
  return laid_over(op, window_of(op, kernel_size, {stride, options.padding}), images);
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  constexpr const char* op = "conv2d";
  const Images images(op, x);
  const std::int64_t groups = options.groups;
  const std::int64_t out = checked_filters(op, x, weight, bias, groups, false);
  const Window window =
      laid_over(op, window_of(op, subshape(weight.shape(), 2, 4), options), images);
  const std::int64_t taps = count(subshape(weight.shape(), 1, 4));
  const Tensor columns = slide(op, x, window, false);
  const std::int64_t places = window.height.out * window.width.out;
  const Tensor y = weight.reshape({groups, out / groups, taps})
                       .matmul(columns.reshape({images.batch, groups, taps, places}));
  return with_bias(y.reshape(images.with(out, window.height.out, window.width.out)), bias);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  constexpr const char* op = "conv_transpose2d";
  const Images images(op, x);
  const std::int64_t groups = options.groups;
  const std::int64_t out = checked_filters(op, x, weight, bias, groups, true);
  Window window = window_of(op, subshape(weight.shape(), 2, 4),
                            {options.stride, options.padding, options.dilation});
  const Dims extra = sides(op, "output padding", options.output_padding, 0);
  for (std::size_t i = 0; i < 2; ++i) {
    Window::Side& side = i == 0 ? window.height : window.width;
    if (extra[i] >= std::max(side.stride, side.dilation)) {
      fail("{}: an output padding of {} must be less than the stride, {}, or the dilation, {}", op,
           extra[i], side.stride, side.dilation);
    }
    side.out = images.size[i];
    side.size = (side.out - 1) * side.stride + reach(side) + extra[i] - 2 * side.padding;
    if (side.size < 1) {
      fail("{}: a padding of {} crops all that images of {} give", op, side.padding, images.shape);
    }
  }
  const Dims shape = images.with(out, window.height.size, window.width.size);
  checked_count(op, shape);
  window.planes = images.batch * out;
  const std::int64_t in = images.channels / groups;
  const Tensor columns = weight.reshape({groups, in, count(subshape(weight.shape(), 1, 4))})
                             .transpose(1, 2)
                             .matmul(x.reshape({images.batch, groups, in, count(images.size)}));
  return with_bias(slide(op, columns, window, true).reshape(shape), bias);
}

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  constexpr const char* op = "avg_pool2d";
  const Images images(op, x);
  const Window window = pooling_window(op, images, kernel_size, options);
  return slide(op, x, window, false)
      .mean({1, 2})
      .reshape(images.with(images.channels, window.height.out, window.width.out));
}

Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  constexpr const char* op = "max_pool2d";
  const Images images(op, x);
  Window window = pooling_window(op, images, kernel_size, options);
  // The kernel that slides pads with zeros, which could be the largest value.
  std::vector<std::int64_t> widths;
  for (Window::Side* side : {&window.width, &window.height}) {
    if (2 * side->padding > side->kernel) {
      fail("{}: a padding of {} is more than half of the kernel size, {}", op, options.padding,
           kernel_size);
    }
    widths.insert(widths.end(), 2, side->padding);
    side->size += 2 * side->padding;
    side->padding = 0;
  }
  const Tensor padded = widths.front() + widths.back() > 0 ? pad(x, widths, -INFINITY) : x;
  const Tensor taps = slide(op, padded, window, false).flatten(1, 2);
  return gather(taps, 1, taps.argmax(1, true))
      .reshape(images.with(images.channels, window.height.out, window.width.out));
}

Tensor upsample_nearest2d(const Tensor& x, const Dims& scale_factor) {
  constexpr const char* op = "upsample_nearest2d";
  const Images images(op, x);
  const Dims scale = sides(op, "scale factor", scale_factor, 1);
  const std::int64_t height = images.size[0];
  const std::int64_t width = images.size[1];
  const Dims shape = images.with(images.channels, height * scale[0], width * scale[1]);
  checked_count(op, shape);
  const std::int64_t planes = images.batch * images.channels;
  // Without the copy, the pixels of a 1 × 1 image would be one element that cannot be written.
  return x.reshape({planes, height, 1, width, 1})
      .expand({planes, height, scale[0], width, scale[1]})
      .clone()
      .reshape(shape);
}

}  // namespace shardgrad
