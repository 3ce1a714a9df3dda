#pragma once

// g++ 12 takes the undefined pass-through operand of its own AVX-512 intrinsics for a mistake.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#ifdef __AVX__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "shardgrad/runtime/numbers/bfloat16.h"

/// Vectors of the host's width, with the compiler's operators.
namespace shardgrad::detail::cpu {

#if defined(__AVX512F__)
inline constexpr std::size_t kVectorBytes = 64;
#elif defined(__AVX__)
inline constexpr std::size_t kVectorBytes = 32;
#else
inline constexpr std::size_t kVectorBytes = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Words = std::uint32_t __attribute__((vector_size(kVectorBytes)));
using Halves = std::uint16_t __attribute__((vector_size(kVectorBytes / 2)));

/// What a loop over `S` computes at once. Only float32 is worth vectors by hand.
template <class S>
struct LanesOf {
  using Type = S;
};
template <>
struct LanesOf<float> {
  using Type = Floats;
};
template <class S>
using Lanes = typename LanesOf<S>::Type;
template <class S>
inline constexpr std::int64_t kLanes = sizeof(Lanes<S>) / sizeof(S);  // NOLINT(bugprone-sizeof-*)

/// Reaches the elements of one step of a loop: a full vector, or the `count` that are left.
template <class S, bool kFull>
struct At {
  std::int64_t index;
  std::int64_t count;

  Lanes<S> load(const S* data, S padding = 0) const {
    Lanes<S> value = Lanes<S>{} + padding;
    if constexpr (kFull) {
      std::memcpy(&value, data + index, sizeof value);
    } else {
#if defined(__AVX512F__)
      value = _mm512_mask_loadu_ps(value, (1U << count) - 1, data + index);
#elif defined(__AVX__)
      value = inside() ? _mm256_maskload_ps(data + index, std::bit_cast<__m256i>(inside())) : value;
#else
      for (std::int64_t i = 0; i < count; ++i) value[i] = data[index + i];
#endif
    }
    return value;
  }

  Floats load(const BFloat16* data) const {
    Halves halves{};
    std::memcpy(&halves, data + index, kFull ? sizeof halves : count * sizeof(BFloat16));
#if defined(__AVX512F__)  // g++ would widen each half of the vector by itself
    const auto words = std::bit_cast<Words>(_mm512_cvtepu16_epi32(std::bit_cast<__m256i>(halves)));
#elif defined(__AVX2__)
    const auto words = std::bit_cast<Words>(_mm256_cvtepu16_epi32(std::bit_cast<__m128i>(halves)));
#else
    const Words words = __builtin_convertvector(halves, Words);
#endif
    return std::bit_cast<Floats>(words << 16);
  }

  /// 1 at that position of the row, and 0 elsewhere.
  Lanes<S> is(std::int64_t position) const {
    if constexpr (kLanes<S> == 1) {
      return S(position == index);
    } else {
      const bool here = position >= index && position < index + count;
      return here ? (lane_numbers() == static_cast<int>(position - index) ? Floats{} + 1 : Floats{})
                  : Floats{};
    }
  }

  /// `value`, with zeros beyond the row's end.
  Lanes<S> within(Lanes<S> value) const {
    if constexpr (!kFull) value = inside() ? value : Lanes<S>{};
    return value;
  }

  void store(S* data, Lanes<S> value) const {
    if constexpr (kFull) {
      std::memcpy(data + index, &value, sizeof value);
    } else {
#if defined(__AVX512F__)
      _mm512_mask_storeu_ps(data + index, (1U << count) - 1, value);
#else
      // AMD's masked stores are slower than these few plain ones.
      const auto values = std::bit_cast<std::array<float, kLanes<float>>>(value);
      std::int64_t done = 0;
#pragma GCC unroll 4
      for (std::int64_t size = kLanes<float>; size > 0; size /= 2) {
        if ((count & size) == 0) continue;
        std::memcpy(data + index + done, values.data() + done, size * sizeof(float));
        done += size;
      }
#endif
    }
  }

  /// Rounds as `BFloat16` does.
  void store(BFloat16* data, Floats value) const {
    const auto bits = std::bit_cast<Words>(value);
    const Words rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    // NOLINTNEXTLINE(misc-redundant-expression)
    const Words words = value != value ? Words{} + 0x7fc0U : rounded;
    const Halves halves = __builtin_convertvector(words, Halves);
    std::memcpy(static_cast<void*>(data + index), &halves,
                kFull ? sizeof halves : count * sizeof(BFloat16));
  }

 private:
  static auto lane_numbers() {
    decltype(Floats{} < Floats{}) lanes{};
    for (int i = 0; i < kLanes<float>; ++i) lanes[i] = i;
    return lanes;
  }
  auto inside() const { return lane_numbers() < static_cast<int>(count); }
};

/// Calls `body(at)` along `count` elements. The last few go through the same vector code as the
/// rest, so a result never depends on an element's position.
template <class S, class Body>
[[gnu::always_inline]] inline void sweep(std::int64_t count, Body body) {
  std::int64_t i = 0;
  for (; i + kLanes<S> <= count; i += kLanes<S>) body(At<S, true>{i, kLanes<S>});
  if constexpr (kLanes<S> != 1) {
    if (i < count) body(At<S, false>{i, count - i});
  }
}

/// Combines the lanes as a balanced tree.
template <class F>
[[gnu::always_inline]] inline float folded(Floats x, F combine) {
  using Quad = float __attribute__((vector_size(16)));
  auto quads = std::bit_cast<std::array<Quad, kLanes<float> / 4>>(x);
  for (std::size_t half = quads.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) quads[i] = combine(quads[i], quads[i + half]);
  }
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

inline float total(Floats x) {
  return folded(x, [](auto a, auto b) { return a + b; });
}
inline double total(double x) { return x; }
inline std::int64_t total(std::int64_t x) { return x; }

inline float largest(Floats x) {
  return folded(x, [](auto a, auto b) { return a > b ? a : b; });
}
inline double largest(double x) { return x; }

}  // namespace shardgrad::detail::cpu
