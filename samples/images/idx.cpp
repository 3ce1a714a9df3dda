#include "images/idx.h"

#include <fmt/format.h>
#include <zlib.h>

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

/// zlib passes a file that is not gzipped through as it is.
std::vector<std::uint8_t> inflated(const fs::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("cannot read {}: {}", path.string(), std::strerror(errno));
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> chunk{};
  for (int length = 0; (length = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + length);
  }
  int status = Z_OK;
  const char* problem = gzerror(file.get(), &status);
  if (status != Z_OK) refuse("cannot unpack {}", problem);
  return bytes;
}

struct Idx {
  std::int64_t items = 0;
  std::int64_t item_size = 1;
  std::vector<std::uint8_t> values;
};

// The header is two zero bytes, the type, the number of dimensions, and their big-endian sizes.
Idx read_idx(const fs::path& path, int dimensions) {
  constexpr int unsigned_byte = 8;
  Idx idx{.values = inflated(path)};
  const std::vector<std::uint8_t>& bytes = idx.values;
  const std::int64_t header = 4 + 4 * dimensions;
  if (std::ssize(bytes) < header) {
    refuse("{} is {}", path.string(), bytes.empty() ? "empty" : "too short for an IDX header");
  }
  if (bytes[0] != 0 || bytes[1] != 0 || bytes[2] != unsigned_byte || bytes[3] != dimensions) {
    refuse("{} is not an IDX file of bytes in {} dimensions", path.string(), dimensions);
  }
  double promised = 1;
  for (std::int64_t at = 4; at < header; at += 4) {
    std::int64_t size = 0;
    for (int i = 0; i < 4; ++i) size = size << 8 | bytes[at + i];
    if (at == 4) idx.items = size;
    promised *= static_cast<double>(size);
  }
  const std::int64_t held = std::ssize(bytes) - header;
  if (promised != static_cast<double>(held)) {
    refuse("{} is too {}: its header promises {:.0f} values, and it holds {}", path.string(),
           promised > static_cast<double>(held) ? "short" : "long", promised, held);
  }
  if (held == 0) refuse("{} holds no values", path.string());
  idx.item_size = held / idx.items;
  idx.values.erase(idx.values.begin(), idx.values.begin() + header);
  return idx;
}

}  // namespace

Images read_images(const fs::path& folder, const std::string& part) {
  const fs::path images_path = locate(folder, part + "-images", 3);
  const fs::path labels_path = locate(folder, part + "-labels", 1);
  Idx images = read_idx(images_path, 3);
  Idx labels = read_idx(labels_path, 1);
  if (images.items != labels.items) {
    refuse("{} has {} images, but {} has {} labels", images_path.string(), images.items,
           labels_path.string(), labels.items);
  }
  return {images.items, images.item_size, std::move(images.values), std::move(labels.values)};
}

}  // namespace samples
