#include "shardgrad/kernels/cuda/reduce.cuh"
#include "shardgrad/kernels/portable/moments.h"

namespace shardgrad::detail::cuda {
namespace {

/// The operands that all three kernels have.
template <class T>
struct Operands {
  using S = Wide<T>;
  std::int64_t width;
  bool centred;
  const T* x;
  const T* weight;
  S* statistics;

  explicit Operands(const LayerNormCall& call)
      : width(call.rows.width),
        centred(call.centred),
        x(call.x.as<T>()),
        weight(call.weight.as<T>()),
        statistics(call.statistics.as<S>()) {}

  __device__ S value(std::int64_t row, std::int64_t i) const { return widen(x[row * width + i]); }
  __device__ S weighted(S v, std::int64_t i) const {
    return weight != nullptr ? v * widen(weight[i]) : v;
  }
  __device__ Moments<S> saved(std::int64_t row) const { return Moments<S>::load(statistics, row); }
};

template <class T>
struct LayerNorm {
  using S = Wide<T>;
  Operands<T> in;
  S eps;
  const T* bias;
  T* y;

  __device__ void operator()(std::int64_t row) const {
    const Moments<S> moments = moments_of(in.value(row, 0), in.centred, eps, [&](auto f) {
      return sum_row(in.width, [&](std::int64_t i) { return f(in.value(row, i)); }) / S(in.width);
    });
    if (threadIdx.x == 0) moments.store(in.statistics, row);
    for_row(in.width, [&](std::int64_t i) {
      S out = in.weighted(moments.normalised(in.value(row, i)), i);
      if (bias != nullptr) out += widen(bias[i]);
      y[row * in.width + i] = convert<T>(out);
    });
  }
};

/// With n the normalised row and h = g × weight: dx = scale (h − mean(h) − n mean(h n)). Without
/// centring, mean(h) drops out.
template <class T>
struct InputGradient {
  using S = Wide<T>;
  Operands<T> in;
  const T* g;
  T* dx;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t width = in.width;
    const Moments<S> moments = in.saved(row);
    const auto n = [&](std::int64_t i) { return moments.normalised(in.value(row, i)); };
    const auto h = [&](std::int64_t i) { return in.weighted(widen(g[row * width + i]), i); };
    const auto sums = sum_row(width, [&](std::int64_t i) {
      return Sums<S, 2>{{h(i), h(i) * n(i)}};
    });
    const S mean_h = in.centred ? sums.of[0] / S(width) : 0;
    const S mean_hn = sums.of[1] / S(width);
    for_row(width, [&](std::int64_t i) {
      dx[row * width + i] = convert<T>(moments.scale * (h(i) - mean_h - n(i) * mean_hn));
    });
  }
};

/// dweight = Σ g n and dbias = Σ g, down the columns.
template <class T>
struct ParameterGradients : Summing<Sums<Wide<T>, 2>> {
  using S = Wide<T>;
  Operands<T> in;
  const T* g;
  S* dweight;
  S* dbias;

  __device__ Sums<S, 2> load(std::int64_t at, std::int64_t row) const {
    return {{widen(g[at]) * in.saved(row).normalised(widen(in.x[at])), widen(g[at])}};
  }
  __device__ void store(std::int64_t column, Sums<S, 2> sums) const {
    if (dweight != nullptr) dweight[column] = sums.of[0];
    if (dbias != nullptr) dbias[column] = sums.of[1];
  }
};

}  // namespace

void CudaBackend::layer_norm(Stream stream, const LayerNormCall& call, Span y) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    launch_rows(stream, call.rows,
                LayerNorm<T>{Operands<T>(call), Wide<T>(call.eps), call.bias.as<T>(), y.as<T>()});
  });
}

void CudaBackend::layer_norm_backward(Stream stream, const LayerNormCall& call, Span g, Span dx,
                                      Span dweight, Span dbias) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    using S = Wide<T>;
    const Operands<T> in(call);
    if (dx.data != nullptr) {
      launch_rows(stream, call.rows, InputGradient<T>{in, g.as<T>(), dx.as<T>()});
    }
    if (dweight.data != nullptr || dbias.data != nullptr) {
      launch_reduction(stream, {1, call.rows.count, call.rows.width},
                       ParameterGradients<T>{{}, in, g.as<T>(), dweight.as<S>(), dbias.as<S>()});
    }
  });
}

}  // namespace shardgrad::detail::cuda
