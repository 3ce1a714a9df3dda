#pragma once

#include <array>
#include <utility>

#include "shardgrad/kernels/cpu/lanes.h"

namespace shardgrad::detail::cpu {

/// As many vectors as one has lanes.
using Square = std::array<Floats, kLanes<float>>;

/// Replaces each pair of vectors that are `kApart` apart. `kSource(half, lane)` says where a lane
/// of the first or the second comes from, counting through both.
template <std::size_t kApart, auto kSource, std::size_t... kLane>
[[gnu::always_inline]] inline void mix_pairs(Square& x, std::index_sequence<kLane...> /*lanes*/) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < sizeof...(kLane); ++i) {
    if ((i & kApart) != 0) continue;
    const Floats a = x[i], b = x[i + kApart];
    x[i] = __builtin_shufflevector(a, b, kSource(0, kLane)...);
    x[i + kApart] = __builtin_shufflevector(a, b, kSource(1, kLane)...);
  }
}

constexpr std::size_t interleaved(std::size_t half, std::size_t lane) {
  return lane / 4 * 4 + half * 2 + lane % 4 / 2 + lane % 2 * kLanes<float>;
}

template <std::size_t kRun>
constexpr std::size_t swapped(std::size_t half, std::size_t lane) {
  return (lane & ~kRun) + half * kRun + ((lane & kRun) != 0 ? kLanes<float> : 0);
}

/// First within blocks of 4 × 4, where processors shuffle fastest, and then whole blocks.
[[gnu::always_inline]] inline void transpose(Square& x) {
  constexpr std::make_index_sequence<kLanes<float>> lanes;
  mix_pairs<2, interleaved>(x, lanes);
  mix_pairs<1, interleaved>(x, lanes);
#ifdef __AVX__
  mix_pairs<4, swapped<4>>(x, lanes);
#endif
#ifdef __AVX512F__
  mix_pairs<8, swapped<8>>(x, lanes);
#endif
}

/// Calls `take(i, column)` for each of the `length` columns of some rows, which are `leading`
/// apart. A column is one vector, so there are no more rows than lanes. Its spare lanes repeat the
/// last.
template <class T, class F>
[[gnu::always_inline]] inline void each_column(const T* data, std::int64_t leading,
                                               std::int64_t rows, std::int64_t length, F take) {
  std::array<const T*, kLanes<float>> starts;
  for (std::int64_t i = 0; i < kLanes<float>; ++i) {
    starts[i] = data + std::min(i, rows - 1) * leading;
  }
  sweep<float>(
      length, [&](auto at) __attribute__((always_inline)) {
        Square square;
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kLanes<float>; ++i) square[i] = at.load(starts[i]);
        transpose(square);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < kLanes<float>; ++i) {
          if (i < at.count) take(at.index + i, square[i]);
        }
      });
}

}  // namespace shardgrad::detail::cpu
