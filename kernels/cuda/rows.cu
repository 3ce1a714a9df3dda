// A block takes a row, whose later passes find it in the cache.

#include "shardgrad/kernels/cuda/sums.cuh"
#include "shardgrad/kernels/cuda/vectors.cuh"
// The kernels must see the vector functions.
#include "shardgrad/kernels/portable/rows/curves.h"
#include "shardgrad/kernels/portable/rows/layer_norm.h"
#include "shardgrad/kernels/portable/rows/softmax.h"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
struct BlockRow {
  std::int64_t index, width;

  __device__ static bool leads() { return threadIdx.x == 0; }
  __device__ PackAt<T> at(std::int64_t pack) const {
    return {pack * kLanes<T>, width - pack * kLanes<T>};
  }
  template <class Body>
  __device__ void each(Body body) const {
    for_row(divide_up(width, kLanes<T>), [&](std::int64_t pack) { body(at(pack)); });
  }
  template <class Terms>
  __device__ auto sums(Terms terms) const {
    constexpr int N = std::tuple_size_v<decltype(terms(at(0)))>;
    const auto of_pack = [&](std::int64_t pack) {
      const auto vectors = terms(at(pack));
      return Sums<Computed<T>, N>{each_lane<N>([&](int i) { return at(pack).sum(vectors[i]); })};
    };
    return sum_row(divide_up(width, kLanes<T>), of_pack).of;
  }
};

template <class T, class Kernel>
struct RunRow {
  /// A second derivative holds the packs of up to eight operands.
  static constexpr int kMostThreads = 512;
  Kernel kernel;
  std::int64_t width;

  __device__ void operator()(std::int64_t row) const {
    run_row<T>(kernel, BlockRow<T>{row, width});
  }
};

template <class T>
struct ParameterGradients {
  using S = Computed<T>;
  using Value = Sums<S, 2>;
  static constexpr int N = kLanes<T>;
  NormColumns kernel;

  __device__ auto load(std::int64_t first, std::int64_t left, std::int64_t row) const {
    const PackAt<T> at{0, left};
    const auto g = at.load(kernel.g.as<T>() + first);
    const auto terms = WeightTerms<T>(kernel, row, first)(at, g);
    return each_lane<N>([&](int lane) { return Value{{terms.lanes[lane], g.lanes[lane]}}; });
  }
  __device__ void store(std::int64_t column, Value sums) const {
    TotalFrom<S>(kernel.dweight, column).add_one(sums.of[0]);
    TotalFrom<S>(kernel.dbias, column).add_one(sums.of[1]);
  }
};

}  // namespace

void CudaBackend::run_rows(Stream stream, const RowCall& call) {
  with_floating(call.dtype, [&]<class T>(T) {
    const auto run = [&]<class Kernel>(const Kernel& kernel) {
      Cost cost;
      for (const Span& array : kernel.streamed()) cost.bytes += bytes_of(call.rows.size(), {array});
      launch_rows(stream, call.rows, cost, RunRow<T, Kernel>{kernel, call.rows.width});
    };
    std::visit(run, call.kernel);
  });
}

void CudaBackend::norm_columns(Stream stream, Rows rows, const NormColumns& kernel) {
  with_floating(kernel.g.dtype, [&]<class T>(T) {
    sum_each_column(stream, {1, rows.count, rows.width},
                    {bytes_of(rows.size(), {kernel.norm.x, kernel.g, kernel.a})},
                    ParameterGradients<T>{kernel});
  });
}

}  // namespace shardgrad::detail::cuda
