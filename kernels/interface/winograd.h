#pragma once

#include <array>
#include <cstdint>

namespace shardgrad::detail {

/// Square patches of float32 [images, channels, height, width], whose corners are 2 apart.
///
/// Winograd's transform turns a patch of any of a convolution's factors into 16 numbers. Those are
/// stored as [16, images × patches, channels].
struct Patches {
  static constexpr std::int64_t kTransformed = 16;

  struct Side {
    std::int64_t size;   ///< Of the images.
    std::int64_t first;  ///< Where the first patch starts. What lies outside the images is 0.
    std::int64_t count;
  };

  std::int64_t width;  ///< Of a patch: 4 for pixels, 3 for filters and 2 for positions.
  std::int64_t images, channels;
  std::array<Side, 2> sides;

  std::int64_t count() const { return images * sides[0].count * sides[1].count; }
  /// From one of the 16 matrices to the next. The gap keeps them out of each other's cache sets.
  std::int64_t stride() const { return count() * channels + 16; }
};

/// The sizes of some float32 numbers, as their exponents of 2.
struct Magnitudes {
  double largest = 0;  ///< 128 if any is an infinity or a NaN.
  double typical = 0;  ///< The mean of those that are not 0.
  bool any_zero = false;
};

struct WinogradKernels {
  Magnitudes (*magnitudes_of)(const float* numbers, std::int64_t count);
  void (*transform_patches)(const Patches& patches, const float* images, float* transformed);
  /// The transpose of that, which adds to the images.
  void (*add_patches)(const Patches& patches, const float* transformed, float* images);
};

}  // namespace shardgrad::detail
