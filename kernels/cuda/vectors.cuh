#pragma once

#include "shardgrad/kernels/cuda/packs.cuh"

/// A pack as a value with arithmetic, for the kernels that the CPU compiles too.
namespace shardgrad::detail::cuda {

template <class S, int N>
struct Vector {
  std::array<S, N> lanes;

  Vector() = default;
  __device__ Vector(const std::array<S, N>& from) : lanes(from) {}
  __device__ Vector(S all) : lanes(each_lane<N>([=](int) { return all; })) {}

  template <class F>
  __device__ __forceinline__ Vector mapped(F f) const {
    return each_lane<N>([&](int lane) { return f(lanes[lane]); });
  }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDGRAD_BY_LANE(op)                                                              \
  friend __device__ __forceinline__ Vector operator op(const Vector& a, const Vector& b) { \
    return each_lane<N>([&](int lane) { return a.lanes[lane] op b.lanes[lane]; });         \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  SHARDGRAD_BY_LANE(+)
  SHARDGRAD_BY_LANE(-)
  SHARDGRAD_BY_LANE(*)
  SHARDGRAD_BY_LANE(/)
#undef SHARDGRAD_BY_LANE
};

/// Reaches the pack at element `first` of a row of `T`, which has `left` elements from there on.
template <class T>
struct PackAt {
  static constexpr int N = kLanes<T>;
  using V = Vector<Computed<T>, N>;
  std::int64_t first, left;

  template <class Element>
  __device__ __forceinline__ V load(const Element* row) const {
    return load_pack<N>(row + first, left);
  }
  __device__ __forceinline__ void store(T* row, const V& value) const {
    store_pack<N>(row + first, left, [&](int lane) { return value.lanes[lane]; });
  }
  __device__ __forceinline__ V is(std::int64_t position) const {
    return each_lane<N>([&](int lane) { return Computed<T>(position - first == lane); });
  }
  /// The sum of the lanes that the row has.
  __device__ __forceinline__ Computed<T> sum(const V& value) const {
    return sum_of_lanes(
        each_lane<N>([&](int lane) { return lane < left ? value.lanes[lane] : Computed<T>{}; }));
  }
};

}  // namespace shardgrad::detail::cuda

namespace shardgrad::detail::math {

template <class S, int N>
__device__ __forceinline__ cuda::Vector<S, N> exp(cuda::Vector<S, N> x) {
  return x.mapped([](S v) { return exp(v); });
}

template <class S, int N>
__device__ __forceinline__ cuda::Vector<S, N> erf(cuda::Vector<S, N> x) {
  return x.mapped([](S v) { return erf(v); });
}

template <class S, int N>
__device__ __forceinline__ cuda::Vector<S, N> within(cuda::Vector<S, N> x, S reach) {
  return x.mapped([=](S v) { return within(v, reach); });
}

}  // namespace shardgrad::detail::math
