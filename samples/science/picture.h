#pragma once

#include <fmt/format.h>
#include <shardgrad/shardgrad.h>

#include <fstream>
#include <stdexcept>

namespace samples {

/// Writes images of [rows, columns, height, width] as one greyscale PGM file, in which 0 is black
/// and 1 is white.
inline void write_picture(const std::string& path, const shardgrad::Tensor& images, int zoom) {
  namespace sg = shardgrad;
  const sg::Tensor framed = sg::pad(sg::upsample_nearest2d(images, zoom), {1, 1, 1, 1}, 0.5);
  const sg::Tensor sheet = framed.transpose(1, 2).flatten(2).flatten(0, 1);
  std::ofstream file(path, std::ios::binary);
  file << "P5\n" << sheet.size(1) << ' ' << sheet.size(0) << "\n255\n";
  for (const int grey : (255 * sg::clamp(sheet, 0, 1)).to_vector<int>()) {
    file.put(static_cast<char>(grey));
  }
  if (!file.flush()) throw std::runtime_error(fmt::format("cannot write '{}'", path));
}

}  // namespace samples
