#include "shardgrad/nn/optim/scratch.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

constexpr std::int64_t kBlockElements = std::int64_t{1} << 20;

}  // namespace

std::size_t Scratch::position_of(DType dtype, Device device) const {
  const auto fits = [&](const Array& room) {
    return room.dtype() == dtype && room.device() == device;
  };
  return static_cast<std::size_t>(std::find_if(rooms_.begin(), rooms_.end(), fits) -
                                  rooms_.begin());
}

void Scratch::reserve(std::int64_t elements, DType dtype, Device device) {
  const std::int64_t length = std::min(elements, kBlockElements);
  const std::size_t position = position_of(dtype, device);
  if (position < rooms_.size()) {
    if (rooms_[position].size() >= length) return;
    rooms_.erase(rooms_.begin() + static_cast<std::ptrdiff_t>(position));
  }
  rooms_.push_back(Array::empty("optimizer step", length, dtype, device));
}

void Scratch::in_blocks(const Array& row, FunctionRef<void(Range, const Array&)> work) const {
  const Array& room = rooms_.at(position_of(row.dtype(), row.device()));
  for (std::int64_t begin = 0; begin < row.size(); begin += kBlockElements) {
    const Range block{begin, std::min(begin + kBlockElements, row.size())};
    work(block, room.sliced(0, 0, block.size()));
  }
}

}  // namespace shardgrad::detail
