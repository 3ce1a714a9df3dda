#pragma once

#include <utility>
#include <vector>
#include "shardgrad/autograd/ops/image.h"
#include "shardgrad/kernels/portable/window.h"

namespace shardgrad::detail {

/// The input of an op on images, with or without a batch, and the checks of its options.
class Images {
 public:
  /// Sums of a few products of such numbers cannot overflow.
  static constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;

  /// Throws unless x is floating and has that many sides, none of them empty.
  Images(const char* op, std::size_t sides, const Tensor& x);

  const char* op() const { return op_; }
  std::size_t sides() const { return size_.size(); }
  std::int64_t channels() const { return shape_[shape_.size() - sides() - 1]; }
  const Dims& shape() const { return shape_; }
  const Dims& size() const { return size_; }
  /// What errors call the sides.
  const char* side_names() const;

  /// An option, with a number for each side.
  Dims per_side(const char* name, const Dims& given, std::int64_t least) const;
  /// A window over the images whose sides lack their `out`.
  Window window(const Dims& kernel_size, const ConvOptions& options) const;
  /// The same, with as many positions as fit, and if `overhanging` a last one that fits in part.
  Window sliding(const Dims& kernel_size, const ConvOptions& options,
                 bool overhanging = false) const;
  /// The margins of a convolution, as `pad` takes them.
  std::vector<std::int64_t> margins(const Dims& kernel_size, const ConvOptions& options) const;

  /// A window's side for one of the images'.
  Window::Side& side(Window& window, std::size_t i) const { return window.sides[3 - sides() + i]; }
  /// The shape of images with so many channels, and that `extent` of each of the window's sides.
  Dims shape_with(std::int64_t channels, const Window& window,
                  std::int64_t Window::Side::*extent) const;

 private:
  const char* op_;
  Dims shape_, size_;
};

/// For a point that lies this share of the way from one pixel to the next, the pixels of a line or
/// a cubic: how far each is from the first, and its weight.
std::vector<std::pair<std::int64_t, Tensor>> taps(Interpolation mode, const Tensor& share);

}  // namespace shardgrad::detail
