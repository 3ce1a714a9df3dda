#pragma once

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/kernels/portable/pooling.h"

namespace shardgrad::detail {

/// What `ImageKernels::pool` computes: `Pooling`'s functions of these names.
enum class Pooler : std::uint8_t { Largest, Mean, Shares };

/// A back end's kernels for images and volumes.
class ImageKernels {
 public:
  virtual ~ImageKernels() = default;

  /// Copies what lies under the taps to [channels, taps, images, positions]. Padding gives zeros.
  virtual void unfold(Stream stream, const Window& window, Span images, Span columns) = 0;
  /// The transpose of `unfold`, on float32 or float64: adds each entry to the pixel it came from.
  virtual void fold(Stream stream, const Window& window, Span columns, Span images) = 0;
  /// From each plane's pixels to its positions, or for `Shares` the reverse. `Largest` gives int64.
  virtual void pool(Stream stream, Pooler kind, const Pooling& pooling, Span in, Span out) = 0;
};

}  // namespace shardgrad::detail
