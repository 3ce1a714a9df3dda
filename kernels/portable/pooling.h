#pragma once

#include "shardgrad/kernels/portable/window.h"

/// The arithmetic of pooling, one element of one plane at a time, shared by CPU and CUDA.
namespace shardgrad::detail {

struct Pooling {
  Window window;
  /// If so, the positions share out each side evenly, and only its `size` and `out` count.
  bool adaptive = false;
  /// Whether a mean divides by the taps that lie on padding too.
  bool counts_padding = true;
  /// If not 0, what a mean divides by.
  std::int64_t divisor = 0;

  /// The index in the plane of the first largest pixel under a position. NaN is the largest.
  template <class T>
  SHARDGRAD_PORTABLE std::int64_t largest(const T* plane, const Place& position) const {
    std::int64_t winner = -1;
    double top = 0;
    each_pixel(position, [&](std::int64_t pixel) {
      const auto value = convert<double>(plane[pixel]);
      if (winner >= 0 && (value <= top || top != top)) return;  // NOLINT(misc-redundant-expression)
      winner = pixel;
      top = value;
    });
    return winner;
  }

  /// The mean of the pixels under a position. The window is not dilated.
  template <class T>
  SHARDGRAD_PORTABLE double mean(const T* plane, const Place& position) const {
    double sum = 0;
    each_pixel(position, [&](std::int64_t pixel) { sum += convert<double>(plane[pixel]); });
    return sum / divisor_at(position);
  }

  /// The transpose of `mean`: a pixel's shares of the values at the positions that cover it.
  template <class T>
  SHARDGRAD_PORTABLE double shares(const T* means, const Place& pixel) const {
    double sum = 0;
    each_place({covering(0, pixel[0]), covering(1, pixel[1]), covering(2, pixel[2])},
               [&](const Place& position) {
                 sum += convert<double>(means[window.index_of(position, &Window::Side::out)]) /
                        divisor_at(position);
               });
    return sum;
  }

  /// The transpose of taking the `largest`: the sum of the values at the positions a pixel has won.
  template <class T>
  SHARDGRAD_PORTABLE double winnings(const std::int64_t* winners, const T* values,
                                     const Place& pixel) const {
    const std::int64_t index = window.index_of(pixel, &Window::Side::size);
    double sum = 0;
    each_place({covering(0, pixel[0]), covering(1, pixel[1]), covering(2, pixel[2])},
               [&](const Place& position) {
                 const std::int64_t at = window.index_of(position, &Window::Side::out);
                 if (winners[at] == index) sum += convert<double>(values[at]);
               });
    return sum;
  }

 private:
  /// Along one side: `count` pixels from `first` on, a dilation apart.
  struct Pixels {
    std::int64_t first, count;
  };

  SHARDGRAD_PORTABLE Pixels under(std::size_t i, std::int64_t position) const {
    const Window::Side& side = window.sides[i];
    if (adaptive) {
      const Range part = part_of(side.size, position, side.out);
      return {part.begin, part.size()};
    }
    const Range taps = side.taps_inside(position);
    return {side.start(position) + taps.begin * side.dilation, taps.size()};
  }

  SHARDGRAD_PORTABLE Range covering(std::size_t i, std::int64_t pixel) const {
    const Window::Side& side = window.sides[i];
    if (adaptive) return part_of(side.out, pixel, side.size);
    const std::int64_t padded = pixel + side.padding;
    const std::int64_t end = padded / side.stride + 1;
    return {padded < side.reach() ? 0 : (padded - side.reach()) / side.stride + 1,
            end < side.out ? end : side.out};
  }

  /// The indices below `length` that one of `parts` equal intervals touches.
  SHARDGRAD_PORTABLE static Range part_of(std::int64_t length, std::int64_t part,
                                          std::int64_t parts) {
    return {part * length / parts, ((part + 1) * length + parts - 1) / parts};
  }

  template <class F>
  SHARDGRAD_PORTABLE void each_pixel(const Place& position, F work) const {
    const std::array pixels{under(0, position[0]), under(1, position[1]), under(2, position[2])};
    each_place({Range{0, pixels[0].count}, Range{0, pixels[1].count}, Range{0, pixels[2].count}},
               [&](Place place) {
                 for (std::size_t i = 0; i < 3; ++i) {
                   place[i] = pixels[i].first + place[i] * window.sides[i].dilation;
                 }
                 work(window.index_of(place, &Window::Side::size));
               });
  }

  SHARDGRAD_PORTABLE double divisor_at(const Place& position) const {
    if (divisor != 0) return static_cast<double>(divisor);
    double count = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      const Window::Side& side = window.sides[i];
      // A last window may hang over the padding too.
      const std::int64_t room = side.size + side.padding - side.start(position[i]);
      count *= static_cast<double>(adaptive || !counts_padding ? under(i, position[i]).count
                                   : room < side.kernel        ? room
                                                               : side.kernel);
    }
    return count > 0 ? count : 1;
  }
};

}  // namespace shardgrad::detail
