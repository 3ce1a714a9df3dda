#pragma once

#include "shardgrad/kernels/cuda/reduce.cuh"

/// Reductions that are sums, and load their terms in packs. `Terms` has:
///
///     N                              the lanes of a pack
///     load(at, left, row)            a `Value` for each lane of the pack at element `at`
///     void store(at, Value)          result `at`
namespace shardgrad::detail::cuda {

/// Packs lie along the length. A lane beyond its end must give a term of 0.
template <class Terms>
struct AlongRows : Summing<typename Terms::Value> {
  Terms terms;
  std::int64_t length;

  __device__ auto load(Spot pack) const {
    const std::int64_t first = pack.position * Terms::N;
    return sum_of_lanes(terms.load(pack.outer * length + first, length - first, pack.outer));
  }
  __device__ void store(std::int64_t at, typename Terms::Value sum) const { terms.store(at, sum); }
};

/// Packs lie across the columns, and each lane is a sum of its own.
template <class Terms>
struct DownColumns : Summing<Sums<typename Terms::Value, Terms::N>> {
  using Lanes = Sums<typename Terms::Value, Terms::N>;
  Terms terms;
  Axis axis;

  __device__ Lanes load(Spot pack) const {
    const std::int64_t row = pack.outer * axis.length + pack.position;
    const std::int64_t first = pack.column * Terms::N;
    return {terms.load(row * axis.inner + first, axis.inner - first, row)};
  }
  __device__ void store(std::int64_t at, const Lanes& sums) const {
    const std::int64_t packs = divide_up(axis.inner, Terms::N);
    const std::int64_t first = at % packs * Terms::N;
#pragma unroll
    for (int lane = 0; lane < Terms::N; ++lane) {
      if (first + lane < axis.inner) {
        terms.store(at / packs * axis.inner + first + lane, sums.of[lane]);
      }
    }
  }
};

template <class Terms>
void sum_each_row(Stream stream, Rows rows, Cost cost, const Terms& terms) {
  launch_reduction(stream, {rows.count, divide_up(rows.width, Terms::N), 1}, cost,
                   AlongRows<Terms>{{}, terms, rows.width});
}

template <class Terms>
void sum_each_column(Stream stream, Axis axis, Cost cost, const Terms& terms) {
  launch_reduction(stream, {axis.outer, axis.length, divide_up(axis.inner, Terms::N)}, cost,
                   DownColumns<Terms>{{}, terms, axis});
}

template <class Terms>
void sum_along(Stream stream, Axis axis, Cost cost, const Terms& terms) {
  axis.inner == 1 ? sum_each_row(stream, {axis.outer, axis.length}, cost, terms)
                  : sum_each_column(stream, axis, cost, terms);
}

}  // namespace shardgrad::detail::cuda
