#include "shardgrad/autograd/files/seal.h"

#include <charconv>
#include <cstring>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr std::size_t kDigits = 16;

std::string hex(std::uint64_t value) { return text("{:016x}", value); }

// Files depend on this arithmetic, so it must never change. Each step is one to one.
constexpr std::uint64_t kStride = 0x9e3779b97f4a7c15U;
constexpr std::uint64_t kFactor = 0xbf58476d1ce4e5b9U;

std::uint64_t fold(std::uint64_t x) { return x ^ (x >> 32); }

std::uint64_t term_of(std::uint64_t word, std::uint64_t position) {
  return fold(fold(word + (position + 1) * kStride) * kFactor);
}

template <class Word>
std::uint64_t sum_of_terms(std::span<const std::byte> elements, std::uint64_t first) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < elements.size() / sizeof(Word); ++i) {
    Word word = 0;
    std::memcpy(&word, &elements[i * sizeof(Word)], sizeof(Word));
    sum += term_of(word, first + i);
  }
  return sum;
}

std::uint64_t digest_of_text(std::string_view json) {
  return checksum(std::as_bytes(std::span(json)), 1, 0);
}

/// Whether another value of one byte would raise the text's digest by `gap`.
bool one_byte_explains(std::string_view json, std::uint64_t gap) {
  for (std::size_t i = 0; i < json.size(); ++i) {
    const std::uint64_t wanted = term_of(static_cast<unsigned char>(json[i]), i) + gap;
    for (std::uint64_t byte = 0; byte <= 0xff; ++byte) {
      if (term_of(byte, i) == wanted) return true;
    }
  }
  return false;
}

std::uint64_t parse_hex(const char* digits) {
  std::uint64_t value = 0;
  std::from_chars(digits, digits + kDigits, value, 16);
  return value;
}

/// Where the digests start in a header's text.
std::size_t place_in(std::string_view json, const std::string& digests) {
  const std::string key = text(R"("{}":")", kDigestKey);
  const std::size_t found = json.find(key + digests);
  return found != std::string_view::npos ? found + key.size() : found;
}

}  // namespace

std::uint64_t checksum(std::span<const std::byte> elements, std::size_t element_size,
                       std::uint64_t first) {
  if (element_size == 1) return sum_of_terms<std::uint8_t>(elements, first);
  if (element_size == 2) return sum_of_terms<std::uint16_t>(elements, first);
  if (element_size == 4) return sum_of_terms<std::uint32_t>(elements, first);
  return sum_of_terms<std::uint64_t>(elements, first);
}

std::string format_sealed(safetensors::Header header, Seal& seal) {
  std::string& digests = header.metadata[kDigestKey] = hex(0);
  for (const auto& [name, entry] : header.tensors) digests += hex(seal.of_tensor[name]);
  std::string bytes = safetensors::format_header(header);
  seal.of_header = hex(digest_of_text(std::string_view(bytes).substr(sizeof(std::uint64_t))));
  return bytes.replace(place_in(bytes, digests), kDigits, seal.of_header);
}

std::optional<Seal> seal_of(const safetensors::Header& header, std::string json) {
  const auto found = header.metadata.find(kDigestKey);
  if (found == header.metadata.end()) return std::nullopt;
  const std::string& digests = found->second;
  const std::size_t place = place_in(json, digests);
  if (place == std::string::npos || digests.size() != kDigits * (1 + header.tensors.size())) {
    return std::nullopt;
  }

  const char* next = digests.data();
  const std::uint64_t gap = parse_hex(next) - digest_of_text(json.replace(place, kDigits, hex(0)));
  if (gap != 0 && !one_byte_explains(json, gap)) return std::nullopt;
  Seal seal{digests.substr(0, kDigits), {}, gap != 0};
  for (const auto& [name, entry] : header.tensors) {
    seal.of_tensor[name] = parse_hex(next += kDigits);
  }
  return seal;
}

}  // namespace shardgrad::detail
