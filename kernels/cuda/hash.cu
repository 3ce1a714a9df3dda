#include "shardgrad/kernels/cuda/block.cuh"
#include "shardgrad/kernels/portable/hash.h"

namespace shardgrad::detail::cuda {
namespace {

/// Some parts in a kernel's arguments. Each has some blocks, and a sum in `of_blocks` for each.
struct HashTable {
  static constexpr int kMost = 64;  // the arguments must fit in 4 KiB

  int count = 0;
  std::array<HashPart, kMost> parts{};
  std::array<std::int64_t, kMost + 1> first_block{};
  std::uint64_t* of_blocks = nullptr;
};

struct HashBlocks {
  static constexpr int N = kLanes<std::uint32_t>;
  static constexpr std::int64_t kPackBytes = sizeof(uint4);
  HashTable table;

  __device__ void operator()(std::int64_t block) const {
    int mine = 0;
    for (int step = HashTable::kMost / 2; step > 0; step /= 2) {
      if (mine + step < table.count && table.first_block[mine + step] <= block) mine += step;
    }
    const HashPart part = table.parts[mine];
    const std::int64_t first = (block - table.first_block[mine]) * blockDim.x + threadIdx.x;
    const std::int64_t step = (table.first_block[mine + 1] - table.first_block[mine]) * blockDim.x;
    const bool aligned = reinterpret_cast<std::uintptr_t>(part.from) % kPackBytes == 0;
    const std::int64_t packs = aligned ? part.bytes / kPackBytes : 0;

    std::uint64_t sum = 0;
#pragma unroll 2
    for (std::int64_t i = first; i < packs; i += step) {
      const uint4 pack = reinterpret_cast<const uint4*>(part.from)[i];
      sum += hash_term(pack.x, N * i) + hash_term(pack.y, N * i + 1) +
             hash_term(pack.z, N * i + 2) + hash_term(pack.w, N * i + 3);
    }
#pragma unroll 1
    for (std::int64_t i = N * packs + first; i < hash_words(part.bytes); i += step) {
      sum += hash_term(word_at(part.from, part.bytes, i), i);
    }
    sum = reduce_block(sum, Plus{});
    if (threadIdx.x == 0) table.of_blocks[block] = sum;
  }
};

struct JoinHashes {
  HashTable table;

  __device__ void operator()(std::int64_t part) const {
    const std::int64_t first = table.first_block[part];
    std::uint64_t sum = 0;
    for_row(table.first_block[part + 1] - first,
            [&](std::int64_t i) { sum += table.of_blocks[first + i]; });
    sum = reduce_block(sum, Plus{});
    if (threadIdx.x == 0) *reinterpret_cast<std::uint64_t*>(table.parts[part].total) = sum;
  }
};

}  // namespace

void CudaBackend::hash(Stream stream, std::span<const HashPart> parts) {
  constexpr std::int64_t kBytesABlock = 8 * HashBlocks::kPackBytes * kUsualBlock;
  constexpr std::int64_t kMostBlocks = 1024;
  for (std::size_t next = 0; next < parts.size();) {
    HashTable table;
    std::int64_t bytes = 0;
    for (int& i = table.count; i < HashTable::kMost && next < parts.size(); ++i, ++next) {
      table.parts[i] = parts[next];
      bytes += parts[next].bytes;
      table.first_block[i + 1] =
          table.first_block[i] + std::min(divide_up(parts[next].bytes, kBytesABlock), kMostBlocks);
    }
    const std::int64_t blocks = table.first_block[table.count];
    const Scratch<std::uint64_t> of_blocks(stream, blocks);
    table.of_blocks = of_blocks.data();
    launch_blocks(stream, blocks, kUsualBlock, {bytes + bytes_of<std::uint64_t>(blocks)},
                  HashBlocks{table});
    launch_blocks(stream, table.count, kWarp, {bytes_of<std::uint64_t>(blocks + table.count)},
                  JoinHashes{table});
  }
}

}  // namespace shardgrad::detail::cuda
