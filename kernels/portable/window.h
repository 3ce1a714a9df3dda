#pragma once

#include <array>
#include <cstdint>

#include "shardgrad/runtime/memory/shape.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

/// The geometry of convolutions and pooling, shared by CPU and CUDA.
namespace shardgrad::detail {

/// An index for each of depth, height and width.
using Place = std::array<std::int64_t, 3>;

/// A kernel that slides over [images, channels, depth, height, width]. With fewer dimensions, the
/// first sides keep their defaults.
struct Window {
  /// At each of `out` positions, tap k lies on the pixel `start(position) + k × dilation`. One that
  /// is not in [0, size) lies on padding.
  struct Side {
    /// A padding may be negative, so that some of a side's positions are a side too.
    std::int64_t size = 1, kernel = 1, stride = 1, padding = 0, dilation = 1, out = 1;

    SHARDGRAD_PORTABLE std::int64_t start(std::int64_t position) const {
      return position * stride - padding;
    }
    /// How many pixels the kernel spans.
    SHARDGRAD_PORTABLE std::int64_t reach() const { return dilation * (kernel - 1) + 1; }
    /// The positions at which a tap lies on a pixel.
    SHARDGRAD_PORTABLE Range positions_inside(std::int64_t tap) const {
      return steps_inside(tap * dilation - padding, stride, out);
    }
    /// The taps that lie on a pixel at a position.
    SHARDGRAD_PORTABLE Range taps_inside(std::int64_t position) const {
      return steps_inside(start(position), dilation, kernel);
    }
    /// Each i below `count` for which first + i × step is a pixel.
    SHARDGRAD_PORTABLE Range steps_inside(std::int64_t first, std::int64_t step,
                                          std::int64_t count) const {
      const auto before = [=](std::int64_t pixel) {
        if (pixel <= first) return std::int64_t{0};
        return first + (count - 1) * step < pixel ? count : (pixel - first + step - 1) / step;
      };
      return {before(0), before(size)};
    }
  };

  std::int64_t images = 0, channels = 0;
  std::array<Side, 3> sides{};

  SHARDGRAD_PORTABLE std::int64_t pixels() const { return product(&Side::size); }
  SHARDGRAD_PORTABLE std::int64_t taps() const { return product(&Side::kernel); }
  SHARDGRAD_PORTABLE std::int64_t positions() const { return product(&Side::out); }

  /// Takes a row-major place among the sides' `extent` off the end of an index.
  SHARDGRAD_PORTABLE Place peel(std::int64_t& index, std::int64_t Side::*extent) const {
    Place place{};
    for (std::size_t i = 3; i-- > 0;) {
      place[i] = index % sides[i].*extent;
      index /= sides[i].*extent;
    }
    return place;
  }
  /// The row-major index of a place among the sides' `extent`.
  SHARDGRAD_PORTABLE std::int64_t index_of(const Place& place, std::int64_t Side::*extent) const {
    return (place[0] * sides[1].*extent + place[1]) * sides[2].*extent + place[2];
  }

 private:
  SHARDGRAD_PORTABLE std::int64_t product(std::int64_t Side::*extent) const {
    return sides[0].*extent * sides[1].*extent * sides[2].*extent;
  }
};

/// Calls `work(place)` for each place in a box, in row-major order.
template <class F>
SHARDGRAD_PORTABLE void each_place(const std::array<Range, 3>& box, F work) {
  for (std::int64_t z = box[0].begin; z < box[0].end; ++z) {
    for (std::int64_t y = box[1].begin; y < box[1].end; ++y) {
      for (std::int64_t x = box[2].begin; x < box[2].end; ++x) work(Place{z, y, x});
    }
  }
}

}  // namespace shardgrad::detail
