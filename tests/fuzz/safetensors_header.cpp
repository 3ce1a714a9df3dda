// A libFuzzer target for the readers of safetensors headers and indexes. See docs/checkpoints.md.

#include <cstdlib>
#include <cstring>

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

template <class Read>
void try_header(std::uint64_t data_bytes, Read read) {
  safetensors::Header header;
  try {
    header = read();
  } catch (const shardgrad::Error&) {
    return;
  }
  check(header, data_bytes);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view input(data, size);
  try {
    const std::uint64_t length =
        safetensors::header_length(input.substr(0, safetensors::kOpeningBytes), size);
    require(length + 8 <= size);
  } catch (const shardgrad::Error&) {
  }
  try {
    for (const auto& [name, file] : safetensors::parse_index(input)) {
      require(file.find('/') == std::string::npos);
    }
  } catch (const shardgrad::Error&) {
  }
  // The last byte is the size of the data, so that a mutation of the text keeps it.
  if (size > 0) {
    const auto data_bytes = static_cast<unsigned char>(input.back());
    try_header(data_bytes,
               [&] { return safetensors::parse_header(input.substr(0, size - 1), data_bytes); });
  }
  return 0;
}
