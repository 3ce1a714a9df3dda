#include "shardgrad/autograd/files/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "shardgrad/runtime/bfloat16.h"
#include "shardgrad/runtime/classify.h"
#include "shardgrad/runtime/fail.h"

namespace shardgrad::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::array<std::string_view, 6> kNames{"BOOL", "I64", "F16", "BF16", "F32", "F64"};

/// IEEE 754's binary16: a sign, 5 bits of exponent with a bias of 15, and 10 of fraction.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  explicit Float16(float value) {
    const float size = std::fabs(value);
    int magnitude = is_nan(value) ? 0x7e00 : 0x7c00;
    if (size < 0x1p16F) {
      // The rounded count of the binade's steps holds the implicit bit, and carries into the next.
      const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
      const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
      magnitude = ((exponent + 14) << 10) + steps;
    }
    bits = static_cast<std::uint16_t>((std::signbit(value) ? 0x8000 : 0) | magnitude);
  }

  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const float size = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                       : magnitude < 0x7c00U
                           ? std::bit_cast<float>((magnitude << 13) + (112U << 23))
                           : std::bit_cast<float>(magnitude << 13 | 0x7f800000U);
    return (bits & 0x8000U) != 0 ? -size : size;
  }
};

/// The C++ type through which values of `T` pass.
template <class T>
using Native = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Visit>
void with_floating_type(Encoding encoding, Visit visit) {
  if (encoding == Encoding::F16) return visit(Float16{});
  if (encoding == Encoding::BF16) return visit(BFloat16{});
  if (encoding == Encoding::F32) return visit(float{});
  return visit(double{});
}

template <class To, class From>
void transcode_floats(std::byte* out, Encoding to, std::span<const std::byte> in,
                      std::string_view name) {
  for (std::size_t i = 0; i < in.size() / sizeof(From); ++i) {
    From stored;
    std::memcpy(&stored, &in[i * sizeof(From)], sizeof(From));
    const auto value = static_cast<Native<From>>(stored);
    const auto result = static_cast<To>(static_cast<Native<To>>(value));
    if (is_infinite(static_cast<Native<To>>(result)) && !is_infinite(value)) {
      fail("'{}' holds {}, which is too large for {}; use a wider type", name, value, to);
    }
    std::memcpy(out + i * sizeof(To), &result, sizeof(To));
  }
}

}  // namespace

Encoding encoding_of(DType dtype) {
  constexpr std::array encodings{Encoding::Bool, Encoding::I64, Encoding::BF16, Encoding::F32,
                                 Encoding::F64};
  return encodings.at(static_cast<std::size_t>(dtype));
}

std::optional<Encoding> encoding_named(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Encoding>(found - kNames.begin());
}

std::string to_string(Encoding encoding) {
  return std::string(kNames.at(static_cast<std::size_t>(encoding)));
}

std::size_t element_size(Encoding encoding) {
  constexpr std::array<std::size_t, 6> sizes{1, 8, 2, 2, 4, 8};
  return sizes.at(static_cast<std::size_t>(encoding));
}

void transcode(std::byte* out, Encoding to, std::span<const std::byte> in, Encoding from,
               std::string_view name) {
  if (from == Encoding::Bool) {  // Kernels count on 0 and 1.
    std::transform(in.begin(), in.end(), out,
                   [](std::byte byte) { return static_cast<std::byte>(byte != std::byte{0}); });
  } else if (from == to) {
    std::copy(in.begin(), in.end(), out);
  } else {
    with_floating_type(to, [&]<class To>(To) {
      with_floating_type(from,
                         [&]<class From>(From) { transcode_floats<To, From>(out, to, in, name); });
    });
  }
}

}  // namespace shardgrad::detail
