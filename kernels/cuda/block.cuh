#pragma once

#include "shardgrad/kernels/cuda/packs.cuh"

/// What the threads of a block compute together. All of them must make the same calls.
namespace shardgrad::detail::cuda {

inline constexpr unsigned kWholeWarp = 0xffffffffU;

/// The value that lane `source` of this warp passed.
template <class T>
__device__ T shuffle(T value, unsigned source) {
  using Word = std::conditional_t<sizeof(T) % 8 == 0, unsigned long long, unsigned>;
  constexpr std::size_t kWordBytes = sizeof(Word);
  std::array<Word, sizeof(T) / kWordBytes> words;
  std::memcpy(&words, &value, sizeof value);
  for (Word& word : words) word = __shfl_sync(kWholeWarp, word, static_cast<int>(source));
  std::memcpy(&value, &words, sizeof value);
  return value;
}

/// Combines the values of all threads whose indices are equal modulo `columns`, a power of two up
/// to the warp, and gives each of them the result. `combine` is commutative. With several columns
/// the block is at most `kUsualBlock`.
template <class T, class Combine>
__device__ T reduce_block(T value, Combine combine, unsigned columns = 1) {
  __shared__ std::array<T, kUsualBlock> of_warps;
  const unsigned lane = threadIdx.x % kWarp;
  for (unsigned distance = kWarp / 2; distance >= columns; distance /= 2) {
    value = combine(value, shuffle(value, lane ^ distance));
  }
  if (blockDim.x == kWarp) return value;

  if (lane < columns) of_warps[threadIdx.x / kWarp * columns + lane] = value;
  __syncthreads();
  value = of_warps[lane % columns];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) {
    value = combine(value, of_warps[warp * columns + lane % columns]);
  }
  __syncthreads();  // the next call writes the same memory
  return value;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over a NaN, which the caller's arithmetic then spreads.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

/// Several sums that are taken in one pass.
template <class S, int N>
struct Sums {
  std::array<S, N> of;

  __device__ Sums operator+(Sums other) const {
    for (int i = 0; i < N; ++i) other.of[i] = of[i] + other.of[i];
    return other;
  }
  __device__ Sums operator-(Sums other) const {
    for (int i = 0; i < N; ++i) other.of[i] = of[i] - other.of[i];
    return other;
  }
};

/// Calls `kernel(row)` on one block a row, with about eight elements a thread.
template <class Kernel>
void launch_rows(Stream stream, Rows rows, Cost cost, const Kernel& kernel) {
  launch_blocks(stream, rows.count, power_of_two(rows.width / 8, kWarp, kMostThreadsOf<Kernel>),
                cost, kernel);
}

/// Calls `body(i)` for this thread's share of the positions in a row, or of its packs, which
/// keep memory busy with no unrolling.
template <int Unroll = 1, class Body>
__device__ void for_row(std::int64_t width, Body body) {
#pragma unroll Unroll
  for (std::int64_t i = threadIdx.x; i < width; i += blockDim.x) body(i);
}

/// The sum of `term(i)` over a row. A thread adds short runs of its terms, and starts each from
/// what was rounded away in adding the one before, so the error does not grow with the width.
template <int Unroll = 1, class Term>
__device__ auto sum_row(std::int64_t width, Term term) {
  const std::int64_t run_length = 32 * std::int64_t{blockDim.x};
  decltype(term(0)) sum{}, run{};
  for (std::int64_t first = 0; first < width; first += run_length) {
    for_row<Unroll>(std::min(run_length, width - first),
                    [&](std::int64_t i) { run = run + term(first + i); });
    const auto before = sum;
    sum = sum + run;
    run = run - (sum - before);
  }
  return reduce_block(sum, Plus{});
}

template <class S>
inline constexpr S kLowest = -std::numeric_limits<S>::infinity();

/// exp(x − shift) sums to `sum` over a row. For a row of −inf alone they are 0 and 1.
template <class S>
struct Normalizer {
  S shift, sum;
};

/// The normalizer of the row whose pack i is `x(i)`, with −inf in any lane beyond its end.
template <int Unroll = 1, class Pack>
__device__ auto normalizer_of(std::int64_t packs, Pack x) {
  using S = typename decltype(x(0))::value_type;
  constexpr int N = std::tuple_size_v<decltype(x(0))>;
  S shift = kLowest<S>;
  for_row<Unroll>(packs, [&](std::int64_t i) {
    for (const S value : x(i)) shift = Larger{}(shift, value);
  });
  shift = reduce_block(shift, Larger{});
  if (shift == kLowest<S>) shift = 0;
  const S sum = sum_row<Unroll>(packs, [&](std::int64_t i) {
    const auto values = x(i);
    return sum_of_lanes(each_lane<N>([&](int lane) { return math::exp(values[lane] - shift); }));
  });
  return Normalizer<S>{shift, sum == 0 ? 1 : sum};
}

}  // namespace shardgrad::detail::cuda
