#pragma once

#include "shardgrad/kernels/cuda/packs.cuh"

namespace shardgrad::detail::cuda {

/// A table of parts in a kernel's arguments, with some blocks for each.
template <class Part, class Kernel>
struct Parts {
  static constexpr int kMost = 64;  // the arguments must fit in 4 KiB

  Kernel kernel;
  int count = 0;
  std::array<Part, kMost> parts{};
  std::array<std::int64_t, kMost + 1> first_block{};

  __device__ void operator()(std::int64_t block) const {
    int mine = 0;
    for (int step = kMost / 2; step > 0; step /= 2) {
      if (mine + step < count && first_block[mine + step] <= block) mine += step;
    }
    const std::int64_t first = ((block - first_block[mine]) * blockDim.x + threadIdx.x) * Kernel::N;
    if (first < parts[mine].count) kernel(parts[mine], first, parts[mine].count - first);
  }
};

/// Calls `kernel(part, first, left)` for each pack of `Kernel::N` elements in each part.
/// `Kernel::bytes(part)` is what a part costs.
template <class Part, class Kernel>
void launch_parts(Stream stream, std::span<const Part> parts, const Kernel& kernel) {
  for (std::size_t next = 0; next < parts.size();) {
    Parts<Part, Kernel> table{kernel};
    Cost cost;
    for (int& i = table.count; i < table.kMost && next < parts.size(); ++i, ++next) {
      table.parts[i] = parts[next];
      cost.bytes += Kernel::bytes(parts[next]);
      table.first_block[i + 1] =
          table.first_block[i] +
          divide_up(parts[next].count, std::int64_t{kUsualBlock} * Kernel::N);
    }
    launch_blocks(stream, table.first_block[table.count], kUsualBlock, cost, table);
  }
}

}  // namespace shardgrad::detail::cuda
