#pragma once

#include "shardgrad/kernels/cuda/launch.cuh"

/// A *pack* is a few neighbouring elements, its *lanes*, which one thread moves 16 bytes at a time.
/// One that is misaligned or cut short moves element by element, and gives the same results.
namespace shardgrad::detail::cuda {

template <class T>
inline constexpr int kLanes = sizeof(uint4) / sizeof(T);

/// The array of `f(lane)`.
template <int N, class F>
__device__ __forceinline__ auto each_lane(F f) {
  std::array<decltype(f(0)), N> out;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) out[lane] = f(lane);
  return out;
}

template <class V, std::size_t N>
__device__ __forceinline__ V sum_of_lanes(const std::array<V, N>& values) {
  V sum = values[0];
#pragma unroll
  for (std::size_t lane = 1; lane < N; ++lane) sum = sum + values[lane];
  return sum;
}

template <int N>
__device__ __forceinline__ bool moves_whole(const void* at, std::int64_t left) {
  return left >= N && reinterpret_cast<std::uintptr_t>(at) % sizeof(uint4) == 0;
}

/// `left` elements lie at `from` and after it. Any further lanes get `beyond`.
template <int N, class T>
__device__ __forceinline__ std::array<Computed<T>, N> load_pack(const T* from, std::int64_t left,
                                                                Computed<T> beyond = 0) {
  if (!moves_whole<N>(from, left)) {
    return each_lane<N>([&](int lane) { return lane < left ? widen(from[lane]) : beyond; });
  }
  const auto words =
      each_lane<N / kLanes<T>>([&](int i) { return reinterpret_cast<const uint4*>(from)[i]; });
  std::array<T, N> elements;
  std::memcpy(&elements, &words, sizeof elements);
  return each_lane<N>([&](int lane) { return widen(elements[lane]); });
}

/// Stores `value(lane)` in each lane that there is.
template <int N, class T, class F>
__device__ __forceinline__ void store_pack(T* to, std::int64_t left, F value) {
  const auto elements = each_lane<N>([&](int lane) { return convert<T>(value(lane)); });
  if (moves_whole<N>(to, left)) {
    std::array<uint4, N / kLanes<T>> words;
    std::memcpy(&words, &elements, sizeof elements);
#pragma unroll
    for (int i = 0; i < N / kLanes<T>; ++i) reinterpret_cast<uint4*>(to)[i] = words[i];
    return;
  }
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    if (lane < left) to[lane] = elements[lane];
  }
}

/// A row's width, seen as packs of `T`.
template <class T>
struct Packs {
  static constexpr int N = kLanes<T>;
  std::int64_t width;

  __device__ std::int64_t count() const { return divide_up(width, N); }
  __device__ std::int64_t left(std::int64_t pack) const { return width - pack * N; }

  __device__ __forceinline__ auto load(const T* row, std::int64_t pack,
                                       Computed<T> beyond = 0) const {
    return load_pack<N>(row + pack * N, left(pack), beyond);
  }
  /// For a row that may be absent, and then is all `instead`.
  __device__ __forceinline__ auto load_or(const T* row, std::int64_t pack,
                                          Computed<T> instead) const {
    return row != nullptr ? load(row, pack) : each_lane<N>([=](int) { return instead; });
  }
  template <class F>
  __device__ __forceinline__ void store(T* row, std::int64_t pack, F value) const {
    store_pack<N>(row + pack * N, left(pack), value);
  }
  /// The sum of `term(lane)` over the lanes that there are.
  template <class F>
  __device__ __forceinline__ auto sum(std::int64_t pack, F term) const {
    return sum_of_lanes(each_lane<N>(
        [&](int lane) { return lane < left(pack) ? term(lane) : decltype(term(0)){}; }));
  }
};

}  // namespace shardgrad::detail::cuda
