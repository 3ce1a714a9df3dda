#include "shardgrad/autograd/ops/parts/images.h"

#include <algorithm>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Images::Images(const char* op, std::size_t sides, const Tensor& x)
    : op_(op), shape_(floating_array_of(op, x).shape), size_(std::vector<std::int64_t>(sides)) {
  if (shape_.size() != sides + 1 && shape_.size() != sides + 2) {
    fail("{0}: {1} is neither [batch, channels, {2}] nor [channels, {2}]", op, shape_,
         side_names());
  }
  size_ = per_side("size of the images", subshape(shape_, shape_.size() - sides, shape_.size()), 1);
}

const char* Images::side_names() const {
  return std::array{"length", "height, width", "depth, height, width"}[sides() - 1];
}

Dims Images::per_side(const char* name, const Dims& given, std::int64_t least) const {
  const auto fits = [&](std::int64_t side) { return side >= least && side <= kLongestSide; };
  if ((given.size() != 1 && given.size() != sides()) ||
      !std::all_of(given.begin(), given.end(), fits)) {
    fail("{}: the {} is {}, and must be {} from {} to {}", op_, name, given,
         std::array{"one number", "one or two numbers", "one or three numbers"}[sides() - 1], least,
         kLongestSide);
  }
  return given.size() == 1 ? Dims(std::vector(sides(), given[0])) : given;
}

Window Images::window(const Dims& kernel_size, const ConvOptions& options) const {
  const Dims kernel = per_side("kernel size", kernel_size, 1);
  const Dims stride = per_side("stride", options.stride, 1);
  const Dims padding = per_side("padding", options.padding, 0);
  const Dims dilation = per_side("dilation", options.dilation, 1);
  Window window{shape_.size() == sides() + 2 ? shape_[0] : 1, channels()};
  for (std::size_t i = 0; i < sides(); ++i) {
    side(window, i) = {size_[i], kernel[i], stride[i], padding[i], dilation[i]};
  }
  return window;
}

Window Images::sliding(const Dims& kernel_size, const ConvOptions& options,
                       bool overhanging) const {
  Window slid = window(kernel_size, options);
  Dims reach;
  Dims padding;
  bool fits = true;
  for (std::size_t i = 0; i < sides(); ++i) {
    Window::Side& one = side(slid, i);
    reach.push_back(one.reach());
    padding.push_back(one.padding);
    const std::int64_t room =
        one.size + 2 * one.padding - one.reach() + (overhanging ? one.stride - 1 : 0);
    fits = fits && room >= 0;
    one.out = room / one.stride + 1;
    if (overhanging && one.start(one.out - 1) >= one.size) --one.out;
  }
  if (!fits) {
    fail("{}: a kernel that spans {} overhangs images of {} with a padding of {}", op_, reach,
         shape_, padding);
  }
  return slid;
}

Dims Images::shape_with(std::int64_t channels, const Window& window,
                        std::int64_t Window::Side::*extent) const {
  Dims shape = subshape(shape_, 0, shape_.size() - sides());
  shape.back() = channels;
  for (std::size_t i = 3 - sides(); i < 3; ++i) shape.push_back(window.sides[i].*extent);
  checked_count(op_, shape);
  return shape;
}

std::vector<std::int64_t> Images::margins(const Dims& kernel_size,
                                          const ConvOptions& options) const {
  Window all = window(kernel_size, options);
  std::vector<std::int64_t> widths;
  for (std::size_t i = sides(); i-- > 0;) {
    const Window::Side& one = side(all, i);
    if (options.padding.is_same() && one.stride != 1) {
      fail("{}: a padding of \"same\" needs a stride of 1, not {}", op_, options.stride);
    }
    const std::int64_t total = options.padding.is_same() ? one.reach() - 1 : 2 * one.padding;
    widths.insert(widths.end(), {total / 2, total - total / 2});
  }
  return widths;
}

std::vector<std::pair<std::int64_t, Tensor>> taps(Interpolation mode, const Tensor& share) {
  const Tensor rest = 1 - share;
  if (mode == Interpolation::Linear) return {{0, rest}, {1, share}};
  // Keys's kernel, with a slope of −3/4 at a distance of 1.
  const auto near = [](const Tensor& t) { return (1.25 * t - 2.25) * t * t + 1; };
  return {{-1, -0.75 * share * square(rest)},
          {0, near(share)},
          {1, near(rest)},
          {2, -0.75 * rest * square(share)}};
}

}  // namespace shardgrad::detail
