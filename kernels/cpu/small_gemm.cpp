// Products of matrices that fit the cache, where BLAS spends much of its time on buffers and on
// packing both operands. This packs only b, on the stack, and keeps a block of c in registers.

#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/kernels/cpu/lanes.h"

// Eigen's block of packets drops their aliasing attribute, which nothing here relies on.
#pragma GCC diagnostic ignored "-Wignored-attributes"

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kWidth = kLanes<float>;
constexpr std::int64_t kRows = 4;
constexpr std::int64_t kVectors = 4;
constexpr std::int64_t kDepth = 128;

/// Up to kDepth rows of b, each of kVectors vectors, padded with zeros.
using Panel = std::array<std::array<Floats, kVectors>, kDepth>;

void pack(Matrix<float> b, std::int64_t depth, std::int64_t columns, Panel& panel) {
  for (std::int64_t v = 0; v * kWidth < columns; ++v) {
    const std::int64_t width = std::min(kWidth, columns - v * kWidth);
    if (!b.transposed) {
      const At<float, false> at{v * kWidth, width};
      for (std::int64_t p = 0; p < depth; ++p) panel[p][v] = at.load(b.data + p * b.leading);
      continue;
    }
    for (std::int64_t p = 0; p < depth; p += kWidth) {
      const At<float, false> at{p, std::min(kWidth, depth - p)};
      Eigen::internal::PacketBlock<FloatPacket, kWidth> square;
      for (std::int64_t j = 0; j < kWidth; ++j) {
        square.packet[j] = std::bit_cast<FloatPacket>(
            j < width ? at.load(b.data + (v * kWidth + j) * b.leading) : Floats{});
      }
      Eigen::internal::ptranspose(square);
      for (std::int64_t i = 0; i < kWidth; ++i) {
        panel[p + i][v] = std::bit_cast<Floats>(square.packet[i]);
      }
    }
  }
}

struct Block {
  std::int64_t m, columns, depth;
  float alpha;
  Matrix<float> a;
  bool accumulate;
  float* c;
  std::int64_t c_leading;
};

template <std::int64_t kUsed>
void multiply(const Block& block, const Panel& panel) {
  const std::int64_t step = block.a.transposed ? block.a.leading : 1;
  for (std::int64_t first = 0; first < block.m; first += kRows) {
    // Past the last row, that row is computed again and not stored.
    std::array<const float*, kRows> rows;
    for (std::int64_t i = 0; i < kRows; ++i) {
      rows[i] = block.a.from(std::min(first + i, block.m - 1), 0).data;
    }
    std::array<std::array<Floats, kUsed>, kRows> sums{};
    for (std::int64_t p = 0; p < block.depth; ++p) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (std::int64_t v = 0; v < kUsed; ++v) sums[i][v] += rows[i][p * step] * panel[p][v];
      }
    }
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < kRows; ++i) {
      if (first + i >= block.m) break;
      float* out = block.c + (first + i) * block.c_leading;
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kUsed; ++v) {
        const At<float, false> at{v * kWidth, std::min(kWidth, block.columns - v * kWidth)};
        at.store(out, block.alpha * sums[i][v] + (block.accumulate ? at.load(out) : Floats{}));
      }
    }
  }
}

}  // namespace

// Narrower vectors come with too few registers for the block.
const bool kHasSmallGemm = kWidth == 16;

void small_gemm(std::int64_t m, std::int64_t n, std::int64_t k, float alpha, Matrix<float> a,
                Matrix<float> b, bool accumulate, float* c, std::int64_t c_leading) {
  constexpr std::array by_vectors{multiply<1>, multiply<2>, multiply<3>, multiply<4>};
  Panel panel;
  for (std::int64_t column = 0; column < n; column += kVectors * kWidth) {
    const std::int64_t columns = std::min(kVectors * kWidth, n - column);
    for (std::int64_t p = 0; p < k; p += kDepth) {
      const std::int64_t depth = std::min(kDepth, k - p);
      pack(b.from(p, column), depth, columns, panel);
      by_vectors[(columns - 1) / kWidth](
          {m, columns, depth, alpha, a.from(0, p), accumulate || p > 0, c + column, c_leading},
          panel);
    }
  }
}

}  // namespace shardgrad::detail::cpu
