// A libFuzzer target for the readers of safetensors headers and indexes.

#include <cstdlib>
#include <optional>

#include "shardgrad/autograd/files/safetensors.h"
#include "shardgrad/runtime/error.h"

namespace {

namespace safetensors = shardgrad::detail::safetensors;

void require(bool condition) {
  if (!condition) std::abort();
}

/// Whatever is accepted must lie inside the data, and be read back the same once written.
void check(const safetensors::Header& header, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  for (const auto& [name, entry] : header.tensors) {
    require(entry.begin <= entry.end && entry.end <= data_bytes);
    covered += entry.end - entry.begin;
  }
  require(covered == data_bytes);
  const std::string written = safetensors::format_header(header);
  require(safetensors::parse_header(written.substr(8), data_bytes) == header);
}

/// What `read` gives, or nothing if it refuses its input.
template <class Read>
auto accepted(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const shardgrad::Error&) {
    return std::nullopt;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view input(data, size);
  const std::string_view opening = input.substr(0, safetensors::kOpeningBytes);
  if (const auto length = accepted([&] { return safetensors::header_length(opening, size); })) {
    require(*length + 8 <= size);
  }
  if (const auto index = accepted([&] { return safetensors::parse_index(input); })) {
    for (const auto& [name, file] : index->files) require(file.find('/') == std::string::npos);
  }
  if (input.empty()) return 0;
  // The last byte is the size of the data, so that a mutation of the text keeps it.
  const auto data_bytes = static_cast<unsigned char>(input.back());
  const std::string_view json = input.substr(0, size - 1);
  if (const auto header = accepted([&] { return safetensors::parse_header(json, data_bytes); })) {
    check(*header, data_bytes);
  }
  return 0;
}
