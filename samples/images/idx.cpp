#include "images/idx.h"

#include <fmt/format.h>
#include <zlib.h>

#include <shardgrad/runtime/memory.h>
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "job/refuse.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

/// The file under any of the names that it is published with.
fs::path locate(const fs::path& folder, const std::string& stem, int dimensions) {
  for (const char separator : {'-', '.'}) {
    for (const char* suffix : {"", ".gz"}) {
      fs::path path =
          folder / fmt::format("{}{}idx{}-ubyte{}", stem, separator, dimensions, suffix);
      if (fs::is_regular_file(path)) return path;
    }
  }
  refuse(
      "cannot find {}-idx{}-ubyte, gzipped or not, in {}; --data names the folder of the four IDX "
      "files, such as those of Debian's dataset-fashion-mnist",
      stem, dimensions, folder.string());
}

/// Up to `most` more bytes. zlib passes a file that is not gzipped through as it is.
std::vector<std::uint8_t> inflate(gzFile file, std::size_t most) {
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> chunk{};
  while (bytes.size() < most) {
    const int length = gzread(file, chunk.data(), std::min(chunk.size(), most - bytes.size()));
    if (length <= 0) break;
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + length);
  }
  int status = Z_OK;
  const char* problem = gzerror(file, &status);
  if (status != Z_OK) refuse("cannot unpack {}", problem);
  return bytes;
}

struct Idx {
  std::vector<std::int64_t> sizes;
  std::vector<std::uint8_t> values;
};

// The header is two zero bytes, the type, the number of dimensions, and their big-endian sizes.
Idx read_idx(const fs::path& path, int dimensions) {
  constexpr int unsigned_byte = 8;
  const std::string name = path.string();
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("cannot read {}: {}", name, std::strerror(errno));
  const std::size_t header_size = 4 + 4 * dimensions;
  const std::vector<std::uint8_t> header = inflate(file.get(), header_size);
  if (header.size() < header_size) {
    refuse("{} is {}", name, header.empty() ? "empty" : "too short for an IDX header");
  }
  if (header[0] != 0 || header[1] != 0 || header[2] != unsigned_byte || header[3] != dimensions) {
    refuse("{} is not an IDX file of bytes in {} dimensions", name, dimensions);
  }
  Idx idx;
  double promised = 1;
  for (std::size_t at = 4; at < header_size; at += 4) {
    std::int64_t& size = idx.sizes.emplace_back();
    for (int i = 0; i < 4; ++i) size = size << 8 | header[at + i];
    promised *= static_cast<double>(size);
  }
  if (promised == 0) refuse("{} holds no values", name);
  if (promised > static_cast<double>(shardgrad::memory_capacity(shardgrad::Device::cpu())) / 2) {
    refuse("{}: its header promises {:.0f} values, over the limit of half this host's memory", name,
           promised);
  }
  const auto count = static_cast<std::size_t>(promised);
  idx.values = inflate(file.get(), count);
  if (idx.values.size() < count) {
    refuse("{} is too short: its header promises {} values, and it holds {}", name, count,
           idx.values.size());
  }
  if (!inflate(file.get(), 1).empty()) {
    refuse("{} is too long: its header promises {} values, and it holds more", name, count);
  }
  return idx;
}

}  // namespace

Images read_images(const fs::path& folder, const std::string& part) {
  const fs::path images_path = locate(folder, part + "-images", 3);
  const fs::path labels_path = locate(folder, part + "-labels", 1);
  Idx images = read_idx(images_path, 3);
  Idx labels = read_idx(labels_path, 1);
  if (images.sizes[0] != labels.sizes[0]) {
    refuse("{} has {} images, but {} has {} labels", images_path.string(), images.sizes[0],
           labels_path.string(), labels.sizes[0]);
  }
  return {images.sizes[0], images.sizes[1], images.sizes[2], std::move(images.values),
          std::move(labels.values)};
}

}  // namespace samples
