#include "shardgrad/kernels/cuda/block.cuh"
#include "shardgrad/kernels/cuda/images.h"
#include "shardgrad/kernels/portable/batch_norm.h"

namespace shardgrad::detail::cuda {
namespace {

/// How blocks share out [samples, channels, places]. Each takes a part of the packs of a tile of
/// neighbouring channels, so that a warp reads neighbouring elements however short a plane is.
struct ChannelGrid {
  Axis axis;
  int lanes;
  std::int64_t packs;  ///< Of a plane.
  unsigned columns;    ///< The channels of a tile.
  std::int64_t tiles, parts;
  int threads;

  ChannelGrid(Axis shape, DType dtype)
      : axis(shape),
        lanes(static_cast<int>(sizeof(uint4) / element_size(dtype))),
        packs(divide_up(axis.inner, lanes)),
        columns(power_of_two(std::min(divide_up(std::int64_t{4} * lanes, axis.inner), axis.length),
                             1, kWarp)),
        tiles(divide_up(axis.length, columns)) {
    constexpr std::int64_t kEnoughBlocks = 2048;
    constexpr std::int64_t kLoads = 8;
    const std::int64_t loads = axis.outer * packs * columns;
    threads = power_of_two(loads / kLoads, kWarp, kUsualBlock);
    // Every block of the second kernel adds up its channels' parts, so there must not be many.
    const std::int64_t most = std::min<std::int64_t>(kLoads * threads / columns, kUsualBlock);
    parts = std::clamp<std::int64_t>(std::min(kEnoughBlocks / tiles, loads / (kLoads * threads)), 1,
                                     most);
  }

  /// It may lie beyond the last.
  __device__ std::int64_t channel(std::int64_t block) const {
    return block % tiles * columns + threadIdx.x % columns;
  }

  /// Calls `work(first, left)` for each of this thread's packs.
  template <class F>
  __device__ __forceinline__ void each_pack(std::int64_t block, F work) const {
    const std::int64_t span = divide_up(axis.outer * packs, parts);
    const std::int64_t end = std::min(axis.outer * packs, (block / tiles + 1) * span);
    const std::int64_t step = blockDim.x / columns;
    const std::int64_t row = axis.length * axis.inner;
    const std::int64_t rows_a_step = step / packs * row;
    const std::int64_t places_a_step = step % packs * lanes;
    std::int64_t i = block / tiles * span + threadIdx.x / columns;
    std::int64_t plane = i / packs * row + channel(block) * axis.inner;
    std::int64_t place = i % packs * lanes;
#pragma unroll 1
    for (; i < end; i += step) {
      work(plane + place, axis.inner - place);
      plane += rows_a_step;
      place += places_a_step;
      if (place >= axis.inner) {
        plane += row;
        place -= packs * lanes;
      }
    }
  }
};

/// A pack of an operand that is read only if it is `Used`, and may be absent.
template <class T, bool Used = true>
__device__ __forceinline__ auto pack_or_zeros(Span elements, std::int64_t first,
                                              std::int64_t left) {
  if (!Used || elements.data == nullptr) return std::array<Computed<T>, kLanes<T>>{};
  return load_pack<kLanes<T>>(elements.as<T>() + first, left);
}

template <class T, int Order>
struct ChannelSums {
  static constexpr int kMostThreads = kUsualBlock;
  using Value = Sums<double, BatchNormCall::sums_at(Order)>;
  channels::Pass<T, Order> pass;
  ChannelGrid grid;

  __device__ void operator()(std::int64_t block) const {
    const BatchNormCall& call = pass.call;
    const std::int64_t channel = grid.channel(block);
    const bool inside = channel < call.axis.length;
    Value sums{};
    if (inside) {
      const double origin = pass.origin(channel);
      grid.each_pack(block, [&](std::int64_t first, std::int64_t left) {
        const auto x = pack_or_zeros<T>(call.x, first, left);
        const auto g = pack_or_zeros<T, (Order >= 1)>(call.g, first, left);
        const auto a = pack_or_zeros<T, Order == 2>(call.a, first, left);
#pragma unroll
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          if (lane < left) sums = sums + Value{pass.terms(x[lane] - origin, g[lane], a[lane])};
        }
      });
    }
    sums = reduce_block(sums, Plus{}, grid.columns);
    if (inside && threadIdx.x < grid.columns) {
      call.sums.as<Value>()[block / grid.tiles * call.axis.length + channel] = sums;
    }
  }
};

template <class T, int Order>
struct ChannelBlends {
  static constexpr int kMostThreads = kUsualBlock;
  using Pass = channels::Pass<T, Order>;
  using Value = Sums<double, Pass::kSums>;
  Pass pass;
  ChannelGrid grid;

  __device__ void operator()(std::int64_t block) const {
    const BatchNormCall& call = pass.call;
    const std::int64_t channel = grid.channel(block);
    const bool inside = channel < call.axis.length;
    Value sums{};
    for (std::int64_t part = threadIdx.x / grid.columns; inside && part < call.parts;
         part += blockDim.x / grid.columns) {
      sums = sums + call.sums.as<Value>()[part * call.axis.length + channel];
    }
    if (call.parts > 0) sums = reduce_block(sums, Plus{}, grid.columns);
    if (!inside) return;
    const auto factors =
        pass.finish(channel, sums.of, block < grid.tiles && threadIdx.x < grid.columns);

    grid.each_pack(block, [&](std::int64_t first, std::int64_t left) {
      const auto x = pack_or_zeros<T>(call.x, first, left);
      const auto g = pack_or_zeros<T, (Order >= 1)>(call.g, first, left);
      const auto a = pack_or_zeros<T, Order == 2>(call.a, first, left);
#pragma unroll
      for (int i = 0; i < Pass::kResults; ++i) {
        const Total& result = call.results[i];
        if (result.after.data == nullptr) continue;
        const auto before = pack_or_zeros<T, (Order >= 1)>(result.before, first, left);
        store_pack<kLanes<T>>(result.after.as<T>() + first, left, [&](int lane) {
          const Computed<T> z = pass.reads_x(i) ? (x[lane] - factors.origin) * factors.scale : 0;
          return before[lane] + Pass::blended(factors.results[i], z, g[lane], a[lane]);
        });
      }
    });
  }
};

/// One block, whose threads all read the number of batches before one changes it.
struct FollowBatch {
  RunningCall call;

  __device__ void operator()(std::int64_t /*block*/) const {
    auto* counter = call.batches.as<std::int64_t>();
    const std::int64_t batches = counter != nullptr ? *counter : 0;
    __syncthreads();
    if (counter != nullptr && threadIdx.x == 0) *counter = batches + 1;
    for_row(call.channels, [&](std::int64_t channel) { channels::follow(call, channel, batches); });
  }
};

std::int64_t bytes_of_sums(const BatchNormCall& call) {
  return bytes_of<double>(call.parts * call.axis.length * BatchNormCall::sums_at(call.order));
}

std::int64_t bytes_of_statistics(std::int64_t channels) {
  return bytes_of<double>(channels * BatchNormCall::kStatistics);
}

}  // namespace

std::int64_t CudaImages::batch_norm_parts(Axis axis, DType dtype) const {
  return ChannelGrid(axis, dtype).parts;
}

void CudaImages::batch_norm_sums(Stream stream, const BatchNormCall& call) {
  const Axis axis = call.axis;
  const ChannelGrid grid(axis, call.x.dtype);
  const Cost cost{bytes_of(axis.outer * axis.length * axis.inner, {call.x, call.g, call.a}) +
                  bytes_of_sums(call) + bytes_of<double>(axis.length)};
  channels::with_pass(call, [&]<class T, int Order>(const channels::Pass<T, Order>& pass) {
    launch_blocks(stream, grid.tiles * grid.parts, grid.threads, cost,
                  ChannelSums<T, Order>{pass, grid});
  });
}

void CudaImages::batch_norm(Stream stream, const BatchNormCall& call) {
  const auto& [first, second] = call.results;
  Axis axis = call.axis;
  if (first.after.data == nullptr && second.after.data == nullptr) axis.outer = 0;
  const ChannelGrid grid(axis, (call.order == 0 ? call.x : call.g).dtype);
  const std::int64_t factors = call.order == 2 ? 3 : 1;
  const Cost cost{
      bytes_of(axis.outer * axis.length * axis.inner,
               {call.x, call.g, call.a, first.before, first.after, second.before, second.after}) +
      bytes_of(axis.length, {call.weight, call.u, call.bias, call.origin, call.variance,
                             call.dweight, call.dbias}) +
      bytes_of(factors * axis.length * BatchNormCall::sums_at(call.order), {call.totals}) +
      bytes_of_sums(call) + bytes_of_statistics(axis.length)};
  channels::with_pass(call, [&]<class T, int Order>(const channels::Pass<T, Order>& pass) {
    launch_blocks(stream, grid.tiles * grid.parts, grid.threads, cost,
                  ChannelBlends<T, Order>{pass, grid});
  });
}

void CudaImages::follow_batch(Stream stream, const RunningCall& call) {
  const Cost cost{2 * bytes_of(call.channels, {call.mean, call.variance}) +
                  2 * bytes_of(1, {call.batches}) + bytes_of_statistics(call.channels)};
  launch_blocks(stream, 1, power_of_two(call.channels, kWarp, kLargestBlock), cost,
                FollowBatch{call});
}

}  // namespace shardgrad::detail::cuda
