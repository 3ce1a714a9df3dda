#include "shardgrad/autograd/files/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <shardgrad_eigen/Eigen/Core>

#include "shardgrad/runtime/numbers/bfloat16.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

struct Row {
  Encoding encoding;
  std::string_view name;
  std::size_t size;
  /// The type that holds its values.
  DType dtype;
};

// The first row of each type is its own encoding.
constexpr std::array kRows{
    Row{Encoding::Bool, "BOOL", 1, DType::Bool},     Row{Encoding::I64, "I64", 8, DType::Int64},
    Row{Encoding::BF16, "BF16", 2, DType::BFloat16}, Row{Encoding::F32, "F32", 4, DType::Float32},
    Row{Encoding::F16, "F16", 2, DType::Float32},    Row{Encoding::F64, "F64", 8, DType::Float64},
    Row{Encoding::U8, "U8", 1, DType::Int64},        Row{Encoding::I8, "I8", 1, DType::Int64},
    Row{Encoding::U16, "U16", 2, DType::Int64},      Row{Encoding::I16, "I16", 2, DType::Int64},
    Row{Encoding::U32, "U32", 4, DType::Int64},      Row{Encoding::I32, "I32", 4, DType::Int64}};

/// Null if no row has that value in that column.
template <class T>
const Row* row_with(T Row::*column, T value) {
  const auto* row =
      std::find_if(kRows.begin(), kRows.end(), [&](const Row& r) { return r.*column == value; });
  return row != kRows.end() ? row : nullptr;
}

const Row& row_of(Encoding encoding) {
  const Row* row = row_with(&Row::encoding, encoding);
  if (row == nullptr) fail("there is no encoding number {}", static_cast<int>(encoding));
  return *row;
}

/// The C++ type through which values of `T` pass.
template <class T>
using Native = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// Calls `visit` with a zero of the C++ type of an encoding.
template <class Visit>
void with_type(Encoding encoding, Visit visit) {
  const auto in_order = [&](auto... zeros) {
    int position = 0;
    ((position++ == static_cast<int>(encoding) ? visit(zeros) : void()), ...);
  };
  in_order(bool{}, std::uint8_t{}, std::int8_t{}, std::uint16_t{}, std::int16_t{}, std::uint32_t{},
           std::int32_t{}, std::int64_t{}, Eigen::half{}, BFloat16{}, float{}, double{});
}

template <class From>
void widen_integers(std::byte* out, std::span<const std::byte> in) {
  for (std::size_t i = 0; i < in.size() / sizeof(From); ++i) {
    From stored = 0;
    std::memcpy(&stored, &in[i * sizeof(From)], sizeof(From));
    const std::int64_t value{stored};  // NOLINT(bugprone-signed-char-misuse): it is a number
    std::memcpy(out + i * sizeof value, &value, sizeof value);
  }
}

template <class To, class From>
void transcode_floats(std::byte* out, Encoding to, std::span<const std::byte> in,
                      std::string_view name) {
  for (std::size_t i = 0; i < in.size() / sizeof(From); ++i) {
    From stored;
    std::memcpy(static_cast<void*>(&stored), &in[i * sizeof(From)], sizeof(From));
    const auto value = static_cast<Native<From>>(stored);
    const auto result = static_cast<To>(static_cast<Native<To>>(value));
    constexpr bool kHoldsAll = sizeof(To) > sizeof(From);
    if (!kHoldsAll && is_infinite(static_cast<Native<To>>(result)) && !is_infinite(value)) {
      fail("'{}' holds {}, which is too large for {}; use a wider type", name, value, to);
    }
    std::memcpy(out + i * sizeof(To), &result, sizeof(To));
  }
}

}  // namespace

Encoding encoding_of(DType dtype) {
  const Row* row = row_with(&Row::dtype, dtype);
  if (row == nullptr) fail("safetensors has no {}", dtype);
  return row->encoding;
}

DType dtype_for(Encoding encoding) { return row_of(encoding).dtype; }

std::optional<Encoding> encoding_named(std::string_view name) {
  const Row* row = row_with(&Row::name, name);
  return row != nullptr ? std::optional(row->encoding) : std::nullopt;
}

std::string to_string(Encoding encoding) { return std::string(row_of(encoding).name); }

std::size_t element_size(Encoding encoding) { return row_of(encoding).size; }

void transcode(std::byte* out, Encoding to, std::span<const std::byte> in, Encoding from,
               std::string_view name) {
  if (from == Encoding::Bool) {  // Kernels count on 0 and 1.
    std::transform(in.begin(), in.end(), out,
                   [](std::byte byte) { return static_cast<std::byte>(byte != std::byte{0}); });
  } else if (from == to) {
    std::copy(in.begin(), in.end(), out);
  } else if (!converts(from, to)) {
    fail("'{}' is {}, which does not convert to {}", name, from, to);
  } else {
    with_type(from, [&]<class From>(From) {
      if constexpr (std::is_integral_v<From>) {
        widen_integers<From>(out, in);
      } else {
        with_type(to, [&]<class To>(To) {
          if constexpr (!std::is_integral_v<To>) transcode_floats<To, From>(out, to, in, name);
        });
      }
    });
  }
}

}  // namespace shardgrad::detail
