#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "shardgrad/runtime/dtype.h"

namespace shardgrad::detail {

/// The element types of a file that a tensor can be read from or written as.
enum class Encoding : std::uint8_t { Bool, U8, I8, U16, I16, U32, I32, I64, F16, BF16, F32, F64 };

/// The encoding whose bytes are those of `dtype`.
Encoding encoding_of(DType dtype);

/// The type that holds every value of an encoding.
DType dtype_for(Encoding encoding);

/// The encoding that safetensors calls `name`, if it is one of these.
std::optional<Encoding> encoding_named(std::string_view name);

/// What safetensors calls it.
std::string to_string(Encoding encoding);

std::size_t element_size(Encoding encoding);

/// Any type converts to the one that holds it, and floating types to each other.
inline bool converts(Encoding from, Encoding to) {
  return to == encoding_of(dtype_for(from)) ||
         (is_floating(dtype_for(from)) && is_floating(dtype_for(to)));
}

/// Converts elements, which need not be aligned, to the nearest value. Throws, naming the tensor,
/// for a finite value that would become infinite.
void transcode(std::byte* out, Encoding to, std::span<const std::byte> in, Encoding from,
               std::string_view name);

}  // namespace shardgrad::detail
