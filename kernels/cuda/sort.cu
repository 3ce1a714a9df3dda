// Batcher's bitonic network, in the form whose comparisons all put the lesser entry first. Entries
// past the end of a row would never move, so a row of any length needs no padding.

#include "shardgrad/kernels/cuda/sort.cuh"

namespace shardgrad::detail::cuda {
namespace {

constexpr int kLargestTile = 2 * kLargestBlock;

/// Comparison `pair` of the step at `distance`, in merging sorted runs into runs of length `run`.
template <class Index>
__device__ void compare(Entry* entries, Index width, Index pair, Index run, Index distance) {
  const Index low = 2 * pair - (pair & (distance - 1));
  const Index high = 2 * distance == run ? low ^ (run - 1) : low + distance;
  if (high >= width) return;
  const Entry a = entries[low];
  const Entry b = entries[high];
  if (b < a) {
    entries[low] = b;
    entries[high] = a;
  }
}

/// The steps that stay inside a tile of two entries a thread, in shared memory: all that sort the
/// tile, or else the last ones of a longer merge.
struct SortTiles {
  std::int64_t width;
  bool merging;
  Entry* entries;

  __device__ void operator()(std::int64_t block) const {
    __shared__ std::array<Entry, kLargestTile> tile;
    const unsigned size = 2 * blockDim.x;
    const std::int64_t tiles = divide_up(width, size);
    const std::int64_t first = block % tiles * size;
    const auto held = static_cast<unsigned>(std::min<std::int64_t>(size, width - first));
    Entry* mine = entries + block / tiles * width + first;

    for (unsigned i = threadIdx.x; i < held; i += blockDim.x) tile[i] = mine[i];
    __syncthreads();
    const auto merge = [&](unsigned run, unsigned distance) {
      for (; distance > 0; distance /= 2) {
        compare(tile.data(), held, threadIdx.x, run, distance);
        __syncthreads();
      }
    };
    if (merging) {
      merge(0, size / 2);
    } else {
      for (unsigned run = 2; run < 2 * held; run *= 2) merge(run, run / 2);
    }
    for (unsigned i = threadIdx.x; i < held; i += blockDim.x) mine[i] = tile[i];
  }
};

struct SortStep {
  std::int64_t width, pairs, run, distance;
  Entry* entries;

  __device__ void operator()(std::int64_t i) const {
    compare(entries + i / pairs * width, width, i % pairs, run, distance);
  }
};

/// An integer that is ordered as the number is, with −0 as 0 and every NaN last.
__device__ std::int64_t key_of(double number) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  if (number != number) return kLargest;
  std::int64_t bits = 0;
  std::memcpy(&bits, &number, sizeof bits);
  return bits < 0 ? -(bits & kLargest) : bits;
}
__device__ std::int64_t key_of(std::int64_t number) { return number; }

template <class T>
struct MakeEntries {
  std::int64_t width;
  bool descending;
  const T* in;
  Entry* entries;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t key =
        key_of(convert<std::conditional_t<std::is_integral_v<T>, T, double>>(in[i]));
    entries[i] = {descending ? ~key : key, i % width};
  }
};

struct CopyPositions {
  const Entry* entries;
  std::int64_t* order;

  __device__ void operator()(std::int64_t i) const { order[i] = entries[i].position; }
};

}  // namespace

void sort_rows(Stream stream, Rows rows, Entry* entries) {
  const int tile = power_of_two(rows.width, 2 * kWarp, kLargestTile);
  const Cost cost{2 * bytes_of<Entry>(rows.count * rows.width)};
  const auto in_tiles = [&](bool merging) {
    launch_blocks(stream, rows.count * divide_up(rows.width, tile), tile / 2, cost,
                  SortTiles{rows.width, merging, entries});
  };
  in_tiles(false);
  for (std::int64_t run = 2 * tile; run < 2 * rows.width; run *= 2) {
    const std::int64_t pairs = divide_up(rows.width, run) * run / 2;
    for (std::int64_t distance = run / 2; distance >= tile; distance /= 2) {
      launch(stream, rows.count * pairs, cost, SortStep{rows.width, pairs, run, distance, entries});
    }
    in_tiles(true);
  }
}

void CudaBackend::argsort(Stream stream, Rows rows, bool descending, Span in, Span order) {
  const std::int64_t size = rows.count * rows.width;
  const Scratch<Entry> entries(stream, size);
  with_numeric(in.dtype, [&]<class T>(T) {
    launch(stream, size, {bytes_of(size, {in}) + bytes_of<Entry>(size)},
           MakeEntries<T>{rows.width, descending, in.as<T>(), entries.data()});
  });
  sort_rows(stream, rows, entries.data());
  launch(stream, size, {bytes_of<Entry>(size) + bytes_of(size, {order})},
         CopyPositions{entries.data(), order.as<std::int64_t>()});
}

}  // namespace shardgrad::detail::cuda
