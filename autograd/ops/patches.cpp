// Ops that move the pixels of small patches into channels, and back.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Axis planes_of(const char* op, const Tensor& x, std::int64_t r) {
  const Dims& shape = array_of(op, x).shape;
  if (shape.size() < 3 || r < 1 || r > Images::kLongestSide) {
    fail("{}: needs [..., channels, height, width] and a positive factor, not {} and {}", op, shape,
         r);
  }
  return axis_of(shape, shape.size() - 3);
}

/// A copy of x, seen in one shape and permuted, with new sizes for its last three dimensions.
Tensor reshuffled(const Tensor& x, const Dims& seen, const Dims& order, const Dims& last) {
  Dims shape = subshape(x.shape(), 0, x.dim() - 3);
  for (const std::int64_t size : last) shape.push_back(size);
  return reshape(clone(permute(reshape(x, seen), order)), shape);
}

}  // namespace

Tensor unfold(const Tensor& x, const Dims& kernel_size, const UnfoldOptions& options) {
  const Images images("unfold", 2, x);
  const ConvOptions sliding{options.stride, options.padding, options.dilation};
  Window window = images.sliding(kernel_size, sliding);
  return in_float32("unfold", x, [&](const Tensor& wide) {
    Tensor y = pad(wide, images.margins(kernel_size, sliding));
    for (const std::size_t i : {0U, 1U}) {
      const Window::Side& side = images.side(window, i);
      y = slice(unfold(y, -2, side.reach(), side.stride), -1, 0, side.reach(), side.dilation);
    }
    return flatten(flatten(movedim(y, {-2, -1}, {-4, -3}), -2), -4, -2);
  });
}

Tensor pixel_shuffle(const Tensor& x, std::int64_t r) {
  const Axis planes = planes_of("pixel_shuffle", x, r);
  if (planes.length % (r * r) != 0) {
    fail("pixel_shuffle: the channels of {} are no multiple of {}", x.shape(), r * r);
  }
  const std::int64_t channels = planes.length / (r * r), height = x.size(-2), width = x.size(-1);
  return reshuffled(x, {planes.outer, channels, r, r, height, width}, {0, 1, 4, 2, 5, 3},
                    {channels, height * r, width * r});
}

Tensor pixel_unshuffle(const Tensor& x, std::int64_t r) {
  const Axis planes = planes_of("pixel_unshuffle", x, r);
  if (x.size(-2) % r != 0 || x.size(-1) % r != 0) {
    fail("pixel_unshuffle: the sides of {} are no multiples of {}", x.shape(), r);
  }
  const std::int64_t height = x.size(-2) / r, width = x.size(-1) / r;
  return reshuffled(x, {planes.outer, planes.length, height, r, width, r}, {0, 1, 3, 5, 2, 4},
                    {planes.length * r * r, height, width});
}

}  // namespace shardgrad
