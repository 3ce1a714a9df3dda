#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace samples {

/// Labelled images, of one byte a pixel.
struct Images {
  std::int64_t count = 0;
  std::int64_t height = 0, width = 0;
  std::vector<std::uint8_t> values;
  std::vector<std::uint8_t> labels;

  /// In one image.
  std::int64_t pixels() const { return height * width; }
};

/// Reads PART-images-idx3-ubyte and PART-labels-idx1-ubyte from a folder, gzipped or not.
Images read_images(const std::filesystem::path& folder, const std::string& part);

}  // namespace samples
