#include "shardgrad/kernels/cuda/reduce.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
struct LayerNorm {
  using S = Wide<T>;
  std::int64_t width;
  S eps;
  const T* x;
  const T* weight;
  const T* bias;
  S* statistics;
  T* y;

  __device__ void operator()(std::int64_t row) const {
    const auto value = [&](std::int64_t i) { return widen(x[row * width + i]); };
    const S mean = sum_row(width, value) / S(width);
    const auto centred = [&](std::int64_t i) { return value(i) - mean; };
    const S variance =
        sum_row(width, [&](std::int64_t i) { return centred(i) * centred(i); }) / S(width);
    const S scale = 1 / math::sqrt(variance + eps);
    if (threadIdx.x == 0) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }
    for_row(width, [&](std::int64_t i) {
      S out = centred(i) * scale;
      if (weight != nullptr) out *= widen(weight[i]);
      if (bias != nullptr) out += widen(bias[i]);
      y[row * width + i] = convert<T>(out);
    });
  }
};

/// With n the normalised row and h = g × weight: dx = scale (h − mean(h) − n mean(h n)).
template <class T>
struct InputGradient {
  using S = Wide<T>;
  std::int64_t width;
  const T* x;
  const T* weight;
  const S* statistics;
  const T* g;
  T* dx;

  __device__ void operator()(std::int64_t row) const {
    const S mean = statistics[2 * row];
    const S scale = statistics[2 * row + 1];
    const auto n = [&](std::int64_t i) { return (widen(x[row * width + i]) - mean) * scale; };
    const auto h = [&](std::int64_t i) {
      return widen(g[row * width + i]) * (weight != nullptr ? widen(weight[i]) : 1);
    };
    const Pair<S> sums = sum_row(width, [&](std::int64_t i) { return Pair<S>{h(i), h(i) * n(i)}; });
    const Pair<S> means{sums.first / S(width), sums.second / S(width)};
    for_row(width, [&](std::int64_t i) {
      dx[row * width + i] = convert<T>(scale * (h(i) - means.first - n(i) * means.second));
    });
  }
};

/// dweight = Σ g n and dbias = Σ g, down the columns.
template <class T>
struct ParameterGradients : Summing<Pair<Wide<T>>> {
  using S = Wide<T>;
  const T* x;
  const S* statistics;
  const T* g;
  S* dweight;
  S* dbias;

  __device__ Pair<S> load(std::int64_t at, std::int64_t row) const {
    const S n = (widen(x[at]) - statistics[2 * row]) * statistics[2 * row + 1];
    return {widen(g[at]) * n, widen(g[at])};
  }
  __device__ void store(std::int64_t column, Pair<S> sums) const {
    if (dweight != nullptr) dweight[column] = sums.first;
    if (dbias != nullptr) dbias[column] = sums.second;
  }
};

}  // namespace

void CudaBackend::layer_norm(Stream stream, const LayerNormCall& call, Span y) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    launch_rows(
        stream, call.rows,
        LayerNorm<T>{call.rows.width, Wide<T>(call.eps), call.x.as<T>(), call.weight.as<T>(),
                     call.bias.as<T>(), call.statistics.as<Wide<T>>(), y.as<T>()});
  });
}

void CudaBackend::layer_norm_backward(Stream stream, const LayerNormCall& call, Span g, Span dx,
                                      Span dweight, Span dbias) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    using S = Wide<T>;
    if (dx.data != nullptr) {
      launch_rows(stream, call.rows,
                  InputGradient<T>{call.rows.width, call.x.as<T>(), call.weight.as<T>(),
                                   call.statistics.as<S>(), g.as<T>(), dx.as<T>()});
    }
    if (dweight.data != nullptr || dbias.data != nullptr) {
      launch_reduction(stream, {1, call.rows.count, call.rows.width},
                       ParameterGradients<T>{{},
                                             call.x.as<T>(),
                                             call.statistics.as<S>(),
                                             g.as<T>(),
                                             dweight.as<S>(),
                                             dbias.as<S>()});
    }
  });
}

}  // namespace shardgrad::detail::cuda
