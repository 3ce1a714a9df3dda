#include "shardgrad/kernels/cuda/sums.cuh"
#include "shardgrad/kernels/portable/moments.h"

namespace shardgrad::detail::cuda {
namespace {

/// The operands that all three kernels have.
template <class T>
struct Operands {
  using S = Wide<T>;
  Packs<T> packs;
  bool centred;
  const T* x;
  const T* weight;
  S* statistics;

  explicit Operands(const LayerNormCall& call)
      : packs{call.rows.width},
        centred(call.centred),
        x(call.x.as<T>()),
        weight(call.weight.as<T>()),
        statistics(call.statistics.as<S>()) {}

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
    const Packs<T> packs = in.packs;
    const T* x = in.x + row * packs.width;
    const Moments<S> moments = moments_of(widen(x[0]), in.centred, eps, [&](auto f) {
      const S sum = sum_row(packs.count(), [&](std::int64_t i) {
        const auto values = packs.load(x, i);
        return packs.sum(i, [&](int lane) { return f(values[lane]); });
      });
      return sum / S(packs.width);
    });
    if (threadIdx.x == 0) moments.store(in.statistics, row);
    for_row(packs.count(), [&](std::int64_t i) {
      const auto values = packs.load(x, i);
      const auto weights = packs.load_or(in.weight, i, 1);
      const auto biases = packs.load_or(bias, i, 0);
      packs.store(y + row * packs.width, i, [&](int lane) {
        return moments.normalised(values[lane]) * weights[lane] + biases[lane];
      });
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
    const Packs<T> packs = in.packs;
    const std::int64_t first = row * packs.width;
    const Moments<S> moments = in.saved(row);
    const auto n_of = [&](std::int64_t i) {
      const auto values = packs.load(in.x + first, i);
      return each_lane<kLanes<T>>([&](int lane) { return moments.normalised(values[lane]); });
    };
    const auto h_of = [&](std::int64_t i) {
      const auto gs = packs.load(g + first, i);
      const auto weights = packs.load_or(in.weight, i, 1);
      return each_lane<kLanes<T>>([&](int lane) { return gs[lane] * weights[lane]; });
    };
    const auto sums = sum_row(packs.count(), [&](std::int64_t i) {
      const auto n = n_of(i);
      const auto h = h_of(i);
      return packs.sum(i, [&](int lane) { return Sums<S, 2>{{h[lane], h[lane] * n[lane]}}; });
    });
    const S mean_h = in.centred ? sums.of[0] / S(packs.width) : 0;
    const S mean_hn = sums.of[1] / S(packs.width);
    for_row(packs.count(), [&](std::int64_t i) {
      const auto n = n_of(i);
      const auto h = h_of(i);
      packs.store(dx + first, i,
                  [&](int lane) { return moments.scale * (h[lane] - mean_h - n[lane] * mean_hn); });
    });
  }
};

/// dweight = Σ g n and dbias = Σ g, down the columns.
template <class T>
struct ParameterGradients {
  using S = Wide<T>;
  using Value = Sums<S, 2>;
  static constexpr int N = kLanes<T>;
  Operands<T> in;
  const T* g;
  S* dweight;
  S* dbias;

  __device__ auto load(std::int64_t at, std::int64_t left, std::int64_t row) const {
    const Moments<S> moments = in.saved(row);
    const auto gs = load_pack<N>(g + at, left);
    const auto xs = load_pack<N>(in.x + at, left);
    return each_lane<N>([&](int lane) {
      return Value{{gs[lane] * moments.normalised(xs[lane]), gs[lane]}};
    });
  }
  __device__ void store(std::int64_t column, Value sums) const {
    if (dweight != nullptr) dweight[column] = sums.of[0];
    if (dbias != nullptr) dbias[column] = sums.of[1];
  }
};

}  // namespace

void CudaBackend::layer_norm(Stream stream, const LayerNormCall& call, Span y) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    launch_rows(stream, call.rows, {bytes_of(call.rows.size(), {call.x, y})},
                LayerNorm<T>{Operands<T>(call), Wide<T>(call.eps), call.bias.as<T>(), y.as<T>()});
  });
}

void CudaBackend::layer_norm_backward(Stream stream, const LayerNormCall& call, Span g, Span dx,
                                      Span dweight, Span dbias) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    using S = Wide<T>;
    const Operands<T> in(call);
    if (dx.data != nullptr) {
      launch_rows(stream, call.rows, {bytes_of(call.rows.size(), {call.x, g, dx})},
                  InputGradient<T>{in, g.as<T>(), dx.as<T>()});
    }
    if (dweight.data != nullptr || dbias.data != nullptr) {
      sum_each_column(stream, {1, call.rows.count, call.rows.width},
                      {bytes_of(call.rows.size(), {call.x, g})},
                      ParameterGradients<T>{in, g.as<T>(), dweight.as<S>(), dbias.as<S>()});
    }
  });
}

}  // namespace shardgrad::detail::cuda
