#pragma once

#include <optional>
#include <span>

#include "shardgrad/autograd/files/safetensors.h"

/// The digests by which `load` knows a damaged file. They are one string of the metadata: 16 hex
/// digits for the header's own text, and 16 for each tensor, in the order of their names.
///
/// A program that edits tensors and keeps the metadata also writes the header anew, in its own way.
/// The first digest then no longer fits, and the others are ignored. But if one byte explains the
/// difference, that is damage.
namespace shardgrad::detail {

constexpr const char* kDigestKey = "shardgrad_digest";

/// A sum over stored elements, of which the first has position `first` in its tensor. So the sums
/// of the ranks' ranges add up to the tensor's, modulo 2^64. A change to one element always changes
/// it.
std::uint64_t checksum(std::span<const std::byte> elements, std::size_t element_size,
                       std::uint64_t first);

/// A file's digests.
struct Seal {
  std::string of_header;
  std::map<std::string, std::uint64_t> of_tensor;
  bool header_damaged = false;
};

/// `format_header`, with the tensors' digests, of which any that is absent counts as 0. It fills in
/// the header's own.
std::string format_sealed(safetensors::Header header, Seal& seal);

/// The digests of a header that was parsed from `json`, unless it has none or was written anew.
std::optional<Seal> seal_of(const safetensors::Header& header, std::string json);

}  // namespace shardgrad::detail
