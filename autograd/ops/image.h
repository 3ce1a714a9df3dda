#pragma once

#include "shardgrad/autograd/ops/sort.h"

/// \file
/// Ops on images of [batch, channels, sides...], or of [channels, sides...]. An op's name says how
/// many sides there are: a length; a height and a width; or a depth, a height and a width.
///
/// A kernel size, stride, padding or the like is one number for all sides, or one for each.

namespace shardgrad {

/// The margin on each side of a convolution's input: numbers, or a word.
class Padding : public Dims {
 public:
  using Dims::Dims;
  /// These numbers.
  Padding(const Dims& widths) : Dims(widths) {}
  /// "valid" is 0. "same" keeps the size, for a stride of 1, and puts any odd pixel at the end.
  Padding(const char* word);

  /// Whether it is "same".
  bool is_same() const { return same_; }

 private:
  bool same_ = false;
};

/// Options of `conv1d`, `conv2d` and `conv3d`.
struct ConvOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Padding padding = 0;      ///< Zeros on each side.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
};

/// The cross-correlation with a weight of [out, in / groups, height, width], plus a bias of [out].
/// At every order of derivative, the graph keeps only tensors of the operands' and the result's
/// size.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

/// Options of a transposed convolution: those of the convolution that it is the transpose of.
struct ConvTransposeOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< What is cropped from each side.
  Dims output_padding = 0;  ///< What is added to the end of each side.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
};

/// The transpose of `conv2d`, for a weight of [in, out / groups, height, width], plus a bias.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

/// Options of pooling by windows of a given size.
struct PoolOptions {
  Dims stride{};                  ///< How far the window moves; by default its own size.
  Dims padding = 0;               ///< On each side: zeros for a mean, or −inf for a maximum.
  Dims dilation = 1;              ///< For a maximum: the distance between the window's taps.
  bool ceil_mode = false;         ///< Whether a last window may hang over the end.
  bool count_include_pad = true;  ///< For a mean: whether the padding counts.
  std::optional<std::int64_t> divisor_override{};  ///< For a mean: what to divide by instead.
};

/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// The largest value of each window. At a tie the first takes the gradient.
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// Repeats each pixel a whole number of times.
Tensor upsample_nearest2d(const Tensor& x, const Dims& scale_factor);

/// Where `interpolate` and `grid_sample` take a new pixel from.
enum class Interpolation : std::uint8_t {
  Nearest,  ///< The old pixel in which it starts, or for a grid in which it lies.
  Linear,   ///< A line between two old pixels, along each side: also called bilinear and trilinear.
  Cubic,    ///< A cubic through four old pixels, along each side: also called bicubic.
  Area,     ///< For `interpolate`: the mean of the old pixels that it touches.
};

/// Options of `interpolate`, which needs either a size or a scale factor.
struct InterpolateOptions {
  Dims size{};                                  ///< The new length of all sides, or of each.
  std::vector<double> scale_factor{};           ///< By how much all sides grow, or each.
  Interpolation mode = Interpolation::Nearest;  ///< Where a new pixel comes from.
  bool align_corners = false;  ///< For a line or a cubic: keeps the corner pixels' centres.
};

/// `conv2d`, for one side.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// `conv_transpose2d`, for one side.
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// `avg_pool2d`, for one side.
Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});
/// `max_pool2d`, for one side.
Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// `conv2d`, for three sides.
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// `conv_transpose2d`, for three sides.
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// `avg_pool2d`, for three sides.
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});
/// `max_pool2d`, for three sides.
Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// \name Maxima and their places
/// @{

/// The largest value of each window, and its index among its channel's pixels.
TopK max_pool1d_with_indices(const Tensor& x, const Dims& kernel_size,
                             const PoolOptions& options = {});
TopK max_pool2d_with_indices(const Tensor& x, const Dims& kernel_size,
                             const PoolOptions& options = {});
TopK max_pool3d_with_indices(const Tensor& x, const Dims& kernel_size,
                             const PoolOptions& options = {});
/// @}

/// \name Adaptive pooling
/// @{

/// Pools by windows that share out each side evenly, to give sides of `output_size`.
Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Dims& output_size);
TopK adaptive_max_pool1d_with_indices(const Tensor& x, const Dims& output_size);
TopK adaptive_max_pool2d_with_indices(const Tensor& x, const Dims& output_size);
TopK adaptive_max_pool3d_with_indices(const Tensor& x, const Dims& output_size);
/// @}

/// Resizes the sides of x, which is [batch, channels, sides...] and must have a batch.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// What `grid_sample` sees beyond the edges.
enum class GridPadding : std::uint8_t {
  Zeros,       ///< Zeros.
  Border,      ///< The nearest pixel.
  Reflection,  ///< Mirror images.
};

/// Options of `grid_sample`.
struct GridSampleOptions {
  Interpolation mode = Interpolation::Linear;     ///< Where a new pixel comes from.
  GridPadding padding_mode = GridPadding::Zeros;  ///< What lies outside.
  bool align_corners = false;  ///< Whether ±1 are the outer pixels' centres, and not their edges.
};

/// The values of x, which is [batch, channels, sides...], at the points of a grid of
/// [batch, new sides..., coordinates]. Those run from −1 to 1, and the width's comes first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, GridSampleOptions options = {});

/// Options of `unfold` for images.
struct UnfoldOptions {
  Dims dilation = 1;  ///< The distance between a window's taps.
  Dims padding = 0;   ///< Zeros on each side.
  Dims stride = 1;    ///< How far the window moves.
};

/// The windows that `conv2d` would see, as [batch, channels × taps, windows].
Tensor unfold(const Tensor& x, const Dims& kernel_size, const UnfoldOptions& options = {});

/// From [..., channels × r², height, width] to [..., channels, height × r, width × r].
Tensor pixel_shuffle(const Tensor& x, std::int64_t r);
/// The inverse of `pixel_shuffle`.
Tensor pixel_unshuffle(const Tensor& x, std::int64_t r);

}  // namespace shardgrad
