#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/sums.h"
#include "shardgrad/kernels/portable/moments.h"

namespace shardgrad::detail::cpu {
namespace {

/// The function that loads a row as it was normalised, from a column on.
template <class S>
auto normalised_row(const LayerNormCall& call, std::int64_t row, std::int64_t column = 0) {
  const S* x = call.x.as<S>() + row * call.rows.width;
  const auto moments = Moments<S>::load(call.statistics.as<S>(), row);
  return [=](auto at) { return moments.normalised(at.load(x + column)); };
}

// With n the normalised row and h = g weight: dx = scale (h − mean(h) − n mean(h n)). Without
// centring, mean(h) drops out.
template <class S>
void input_gradient(const LayerNormCall& call, std::int64_t row, const S* g, S* dx) {
  const std::int64_t width = call.rows.width;
  const double share = 1.0 / width;
  const auto n = normalised_row<S>(call, row);
  const auto h = [g, weight = call.weight.as<S>()](auto at) {
    return weight != nullptr ? at.load(g) * at.load(weight) : at.load(g);
  };
  const auto sums = row_sums<S, 2>(width, [=](auto at) {
    return std::array{h(at), h(at) * n(at)};
  });
  const S mean_h = call.centred ? S(sums[0] * share) : 0;
  const S mean_hn = S(sums[1] * share);
  const S scale = Moments<S>::load(call.statistics.as<S>(), row).scale;
  sweep<S>(width, [=](auto at) { at.store(dx, scale * (h(at) - mean_h - n(at) * mean_hn)); });
}

// dweight = Σ g n and dbias = Σ g, down a strip of columns.
template <class S>
void parameter_gradients(const LayerNormCall& call, Range strip, const S* g, S* dweight, S* dbias) {
  ColumnSums<S> weights(strip.size());
  ColumnSums<S> biases(strip.size());
  for (std::int64_t row = 0; row < call.rows.count; ++row) {
    const auto n = normalised_row<S>(call, row, strip.begin);
    const S* gs = g + row * call.rows.width + strip.begin;
    if (dweight != nullptr) weights.add_row([=](auto at) { return at.load(gs) * n(at); });
    if (dbias != nullptr) biases.add_row([=](auto at) { return at.load(gs); });
  }
  for (std::int64_t i = 0; i < strip.size(); ++i) {
    if (dweight != nullptr) dweight[strip.begin + i] = S(weights[i]);
    if (dbias != nullptr) dbias[strip.begin + i] = S(biases[i]);
  }
}

}  // namespace

void CpuBackend::layer_norm(Stream /*stream*/, const LayerNormCall& call, Span y) {
  const std::int64_t width = call.rows.width;
  const double share = 1.0 / width;
  each_row(call.x.dtype, call.rows, [&]<class S>(S, std::int64_t row) {
    const S* x = call.x.as<S>() + row * width;
    const Moments<S> moments = moments_of(x[0], call.centred, S(call.eps), [=](auto f) {
      return S(row_sum<S>(width, [=](auto at) { return f(at.load(x)); }) * share);
    });
    moments.store(call.statistics.as<S>(), row);

    S* out = y.as<S>() + row * width;
    sweep<S>(width, [=, weight = call.weight.as<S>(), bias = call.bias.as<S>()](auto at) {
      auto value = moments.normalised(at.load(x));
      if (weight != nullptr) value *= at.load(weight);
      if (bias != nullptr) value += at.load(bias);
      at.store(out, value);
    });
  });
}

void CpuBackend::layer_norm_backward(Stream /*stream*/, const LayerNormCall& call, Span g, Span dx,
                                     Span dweight, Span dbias) {
  const std::int64_t width = call.rows.width;
  if (dx.data != nullptr) {
    each_row(call.x.dtype, call.rows, [&]<class S>(S, std::int64_t row) {
      input_gradient(call, row, g.as<S>() + row * width, dx.as<S>() + row * width);
    });
  }
  if (dweight.data == nullptr && dbias.data == nullptr) return;
  with_real(call.x.dtype, [&]<class S>(S) {
    // Each thread sums its own columns, so no result depends on the number of threads.
    parallel_for(width, call.rows.count, [&](std::int64_t begin, std::int64_t end) {
      constexpr std::int64_t most = ColumnSums<S>::kMostColumns;
      for (std::int64_t first = begin; first < end; first += most) {
        parameter_gradients(call, {first, std::min(first + most, end)}, g.as<S>(), dweight.as<S>(),
                            dbias.as<S>());
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
