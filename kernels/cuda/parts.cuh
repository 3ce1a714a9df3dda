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

/// A kernel's blocks, taken in turn by so few that they leave the GPU to the other stream. They
/// still have more bytes on their way than a bus can carry.
template <class Kernel>
struct FewBlocks {
  static constexpr std::int64_t kCount = 32;

  Kernel kernel;
  std::int64_t blocks;

  __device__ void operator()(std::int64_t block) const {
    for (; block < blocks; block += kCount) kernel(block);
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
    const std::int64_t blocks = table.first_block[table.count];
    if constexpr (requires { Kernel::kRunsBeside; }) {
      if (stream.beside) {
        using Few = FewBlocks<Parts<Part, Kernel>>;
        launch_blocks(stream, std::min(blocks, Few::kCount), kUsualBlock, cost, Few{table, blocks});
        continue;
      }
    }
    launch_blocks(stream, blocks, kUsualBlock, cost, table);
  }
}

}  // namespace shardgrad::detail::cuda
