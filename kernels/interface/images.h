#pragma once

#include "shardgrad/kernels/interface/batch_norm.h"
#include "shardgrad/kernels/interface/winograd.h"
#include "shardgrad/kernels/portable/pooling.h"

namespace shardgrad::detail {

/// What `ImageKernels::pool` computes: `Pooling`'s functions of these names.
enum class Pooler : std::uint8_t { Largest, Mean, Shares };

/// A convolution is a sum of products of three factors: a pixel, a tap of a filter, and what the
/// result is multiplied by at a position. Any two factors give the third.
struct ConvolutionShape {
  enum Factor : std::uint8_t {
    Pixels,     ///< [images, channels, the sides' sizes].
    Filters,    ///< [filters, channels / groups, the sides' kernels].
    Positions,  ///< [images, filters, the sides' outs].
  };

  Window window;
  std::int64_t filters, groups;
};

/// Writes one of three factors of one dtype, or adds to it. None is empty.
struct ConvolutionCall : ConvolutionShape {
  Factor wanted;
  std::array<Span, 3> factors;
  bool adds;
};

/// A back end's kernels for images and volumes.
class ImageKernels {
 public:
  virtual ~ImageKernels() = default;

  /// Whether a library on this device does whole convolutions.
  virtual bool convolves(Device /*device*/) { return false; }
  /// Returns false, and does nothing, if that library has no kernel that suits.
  virtual bool convolve(Stream /*stream*/, const ConvolutionCall& /*call*/) { return false; }

  /// Null if the back end has none.
  virtual const WinogradKernels* winograd() const { return nullptr; }

  /// Copies what lies under the taps to [channels, taps, images, positions]. Padding gives zeros.
  virtual void unfold(Stream stream, const Window& window, Span images, Span columns) = 0;
  /// The transpose of `unfold`, on float32 or float64: adds each entry to the pixel it came from.
  virtual void fold(Stream stream, const Window& window, Span columns, Span images) = 0;

  /// From each plane's pixels to its positions, or for `Shares` the reverse. `Largest` gives int64.
  virtual void pool(Stream stream, Pooler kind, const Pooling& pooling, Span in, Span out) = 0;
  /// Adds the value at each position to the pixel that `Largest` has named there.
  virtual void unpool(Stream stream, const Pooling& pooling, Span winners, Span values,
                      Total pixels) = 0;

  /// Into how many parts `batch_norm_sums` cuts each channel. These kernels all take bfloat16.
  virtual std::int64_t batch_norm_parts(Axis /*axis*/, DType /*dtype*/) const { return 1; }
  /// Writes the call's `sums`, for which it needs x.
  virtual void batch_norm_sums(Stream stream, const BatchNormCall& call) = 0;
  /// Writes the call's results.
  virtual void batch_norm(Stream stream, const BatchNormCall& call) = 0;
  virtual void follow_batch(Stream stream, const RunningCall& call) = 0;
};

}  // namespace shardgrad::detail
