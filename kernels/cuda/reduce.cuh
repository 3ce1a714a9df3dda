#pragma once

#include "shardgrad/kernels/cuda/block.cuh"

/// Reductions of [outer, length, inner] to [outer, inner]. A fold has:
///
///     Value identity()                   what nothing reduces to
///     Value load(Spot)                   an element
///     Value operator()(Value, Value)     commutative and associative
///     void store(at, Value)              result `at`
namespace shardgrad::detail::cuda {

/// An element's index, and the three that it is made of.
struct Spot {
  std::int64_t at, outer, position, column;

  __device__ static Spot of(Axis axis, std::int64_t outer, std::int64_t position,
                            std::int64_t column) {
    return {(outer * axis.length + position) * axis.inner + column, outer, position, column};
  }
};

/// One thread a result, for lengths that would leave most of a warp idle.
template <class Fold>
struct ReduceShort {
  Fold fold;
  Axis axis;

  __device__ void operator()(std::int64_t result) const {
    const std::int64_t outer = result / axis.inner;
    const std::int64_t column = result % axis.inner;
    auto value = fold.load(Spot::of(axis, outer, 0, column));
    for (std::int64_t i = 1; i < axis.length; ++i) {
      value = fold(value, fold.load(Spot::of(axis, outer, i, column)));
    }
    fold.store(result, value);
  }
};

/// A block takes one chunk of the length for a tile of neighbouring columns, so that a warp reads
/// neighbouring elements whatever `inner` is.
template <class Fold>
struct ReduceChunks {
  static constexpr int kMostThreads = kUsualBlock;
  using Value = typename Fold::Value;

  Fold fold;
  Axis axis;
  unsigned columns;
  std::int64_t tiles;
  std::int64_t chunks;
  const Value* from_chunks;  ///< Read in place of the input, in the second pass.
  Value* to_chunks;          ///< Written in place of the results, in the first of two.

  __device__ void operator()(std::int64_t block) const {
    const std::int64_t column = block % tiles * columns + threadIdx.x % columns;
    const std::int64_t chunk = block / tiles % chunks;
    const std::int64_t outer = block / tiles / chunks;
    const std::int64_t span = divide_up(axis.length, chunks);
    const std::int64_t end = column < axis.inner ? std::min(axis.length, (chunk + 1) * span) : 0;
    const std::int64_t begin = chunk * span + threadIdx.x / columns;
    const unsigned step = blockDim.x / columns;

    Value value = fold.identity();
    if (from_chunks != nullptr) {
      for (std::int64_t i = begin; i < end; i += step) {
        value = fold(value, from_chunks[Spot::of(axis, outer, i, column).at]);
      }
    } else {
#pragma unroll 2
      for (std::int64_t i = begin; i < end; i += step) {
        value = fold(value, fold.load(Spot::of(axis, outer, i, column)));
      }
    }
    value = reduce_block(value, fold, columns);
    if (threadIdx.x >= columns || column >= axis.inner) return;
    if (to_chunks != nullptr) {
      to_chunks[(outer * chunks + chunk) * axis.inner + column] = value;
    } else {
      fold.store(outer * axis.inner + column, value);
    }
  }
};

/// `cost` is that of the fold's own loads and stores, and goes to the first launch.
template <class Fold>
void launch_reduction(Stream stream, Axis axis, Cost cost, const Fold& fold) {
  constexpr std::int64_t kShortLength = 16;
  constexpr std::int64_t kLongLength = 256;
  constexpr std::int64_t kEnoughBlocks = 2048;
  if (axis.length <= kShortLength) {
    return launch(stream, axis.outer * axis.inner, cost, ReduceShort<Fold>{fold, axis});
  }
  const unsigned columns = power_of_two(axis.inner, 1, kWarp);
  const std::int64_t tiles = divide_up(axis.inner, columns);
  const auto pass = [&](std::int64_t length, std::int64_t chunks, auto* from, auto* to, Cost part) {
    launch_blocks(stream, axis.outer * chunks * tiles,
                  power_of_two(length * columns / 8, kWarp, kUsualBlock), part,
                  ReduceChunks<Fold>{
                      fold, {axis.outer, length, axis.inner}, columns, tiles, chunks, from, to});
  };
  // The length is cut if the results are too few to fill the GPU, or if a thread would add so many
  // terms that its error grew. A second pass then joins the chunks.
  const std::int64_t a_thread = axis.length * columns / kUsualBlock;
  const std::int64_t chunks =
      std::max(std::min(kEnoughBlocks / (axis.outer * tiles), a_thread / kShortLength),
               a_thread / kLongLength);
  typename Fold::Value* const none = nullptr;
  if (chunks <= 1) return pass(axis.length, 1, none, none, cost);
  const std::int64_t results = axis.outer * axis.inner;
  const Scratch<typename Fold::Value> partial(stream, results * chunks);
  const std::int64_t scratch = bytes_of<typename Fold::Value>(results * chunks);
  pass(axis.length, chunks, none, partial.data(), {cost.bytes + scratch});
  pass(chunks, 1, partial.data(), none, {scratch});
}

/// The part that all sums share.
template <class V>
struct Summing : Plus {
  using Value = V;

  __device__ Value identity() const { return {}; }
};

}  // namespace shardgrad::detail::cuda
