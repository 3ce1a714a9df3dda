#pragma once

#include "shardgrad/kernels/portable/math.h"
#include "shardgrad/runtime/dtype.h"

namespace shardgrad::detail {

/// Names one endless sequence of random numbers.
struct RandomKey {
  std::uint64_t seed = 0;
  std::uint64_t sequence = 0;
};

/// Says what every element of an array is, as a function of its index alone. Any rank can so
/// compute any part of the array, on any device.
struct Recipe {
  enum class Kind : std::uint8_t {
    Constant,   ///< `a`.
    Uniform,    ///< In [a, b).
    Normal,     ///< Of mean `a` and standard deviation `b`.
    Bernoulli,  ///< `b` with probability `a`, and else 0.
    Integer,    ///< In [low, low + span).
    Index,      ///< The index itself.
  };

  Kind kind = Kind::Constant;
  RandomKey key{};
  double a = 0;
  double b = 0;
  std::int64_t low = 0;
  std::uint64_t span = 1;
  /// The coarsest floating type that the elements have been converted from.
  DType precision = DType::Float64;
};

/// Four random words, or the four elements made of them.
template <class T>
struct Quad {
  T at[4];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code
};

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) of the counter (block, key.sequence).
SHARDGRAD_PORTABLE inline Quad<std::uint32_t> philox(RandomKey key, std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); };
  Quad<std::uint32_t> c{{low(block), high(block), low(key.sequence), high(key.sequence)}};
  std::uint32_t k0 = low(key.seed);
  std::uint32_t k1 = high(key.seed);
  for (int round = 0; round < 10; ++round, k0 += 0x9e3779b9U, k1 += 0xbb67ae85U) {
    const std::uint64_t p = std::uint64_t{0xd2511f53U} * c.at[0];
    const std::uint64_t q = std::uint64_t{0xcd9e8d57U} * c.at[2];
    c = {{high(q) ^ c.at[1] ^ k0, low(q), high(p) ^ c.at[3] ^ k1, low(p)}};
  }
  return c;
}

/// A number in [0, 1), cut to the bits that `S` holds so that it cannot round up to 1.
template <class S>
SHARDGRAD_PORTABLE S unit_interval(std::uint32_t word) {
  return sizeof(S) == 4 ? S(word >> 8) * S(0x1p-24) : S(word) * S(0x1p-32);
}

/// Elements `4 * block` to `4 * block + 3` of a recipe. `S` is int64 for the kinds Integer and
/// Index, and float or double for the others.
template <class S>
SHARDGRAD_PORTABLE Quad<S> cook(const Recipe& recipe, std::uint64_t block) {
  Quad<S> out{};
  if constexpr (std::is_integral_v<S>) {
    for (int i = 0; i < 4; ++i) {
      if (recipe.kind == Recipe::Kind::Index) {
        out.at[i] = static_cast<S>(4 * block + i);
      } else {
        const Quad<std::uint32_t> words = philox(recipe.key, 4 * block + i);
        const std::uint64_t wide = std::uint64_t{words.at[0]} << 32 | words.at[1];
        out.at[i] = static_cast<S>(static_cast<std::uint64_t>(recipe.low) + wide % recipe.span);
      }
    }
  } else {
    const Quad<std::uint32_t> words = philox(recipe.key, block);
    const S a = S(recipe.a);
    const S b = S(recipe.b);
    if (recipe.kind == Recipe::Kind::Normal) {
      for (int i = 0; i < 4; i += 2) {  // Box and Muller's transform
        const S radius = b * math::sqrt(S(-2) * math::log(1 - unit_interval<S>(words.at[i])));
        const S angle = S(6.28318530717958647692) * unit_interval<S>(words.at[i + 1]);
        out.at[i] = a + radius * math::cos(angle);
        out.at[i + 1] = a + radius * math::sin(angle);
      }
      return out;
    }
    for (int i = 0; i < 4; ++i) {
      const S u = unit_interval<S>(words.at[i]);
      out.at[i] = recipe.kind == Recipe::Kind::Uniform     ? a + (b - a) * u
                  : recipe.kind == Recipe::Kind::Bernoulli ? (u < a ? b : 0)
                                                           : a;
    }
  }
  return out;
}

/// Writes `count` elements of a recipe, from `first` on.
template <class S>
SHARDGRAD_PORTABLE void cook_many(const Recipe& recipe, std::int64_t first, std::int64_t count,
                                  S* out) {
  for (std::int64_t i = 0; i < count;) {
    const Quad<S> quad = cook<S>(recipe, (first + i) / 4);
    for (std::int64_t lane = (first + i) % 4; lane < 4 && i < count; ++lane) {
      out[i++] = quad.at[lane];
    }
  }
}

}  // namespace shardgrad::detail
