#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/lanes.h"

namespace shardgrad::detail::cpu {

void CpuBackend::layer_norm(Stream /*stream*/, const LayerNormCall& call, Span y) {
  const std::int64_t width = call.rows.width;
  each_row(call.x.dtype, call.rows, [&]<class S>(S, std::int64_t row) {
    const S* x = call.x.as<S>() + row * width;
    Lanes<S> sums{};
    sweep<S>(width, [&](auto at) { sums += at.load(x); });
    const S mean = total(sums) / S(width);
    Lanes<S> squares{};
    sweep<S>(width, [&](auto at) {
      const auto centred = at.load(x, mean) - mean;
      squares += centred * centred;
    });
    const S scale = 1 / math::sqrt(total(squares) / S(width) + S(call.eps));
    call.statistics.as<S>()[2 * row] = mean;
    call.statistics.as<S>()[2 * row + 1] = scale;

    S* out = y.as<S>() + row * width;
    sweep<S>(width, [=, weight = call.weight.as<S>(), bias = call.bias.as<S>()](auto at) {
      auto value = (at.load(x) - mean) * scale;
      if (weight != nullptr) value *= at.load(weight);
      if (bias != nullptr) value += at.load(bias);
      at.store(out, value);
    });
  });
}

// With n the normalised row and h = g weight: dx = scale (h − mean(h) − n mean(h n)).
void CpuBackend::layer_norm_backward(Stream /*stream*/, const LayerNormCall& call, Span g, Span dx,
                                     Span dweight, Span dbias) {
  const std::int64_t width = call.rows.width;
  const auto normalised = [&]<class S>(S, std::int64_t row, std::int64_t column) {
    return [x = call.x.as<S>() + row * width + column, mean = call.statistics.as<S>()[2 * row],
            scale = call.statistics.as<S>()[2 * row + 1]](auto at) {
      return (at.load(x, mean) - mean) * scale;
    };
  };

  if (dx.data != nullptr) {
    each_row(call.x.dtype, call.rows, [&]<class S>(S zero, std::int64_t row) {
      const auto n = normalised(zero, row, 0);
      const auto h = [gs = g.as<S>() + row * width, weight = call.weight.as<S>()](auto at) {
        return weight != nullptr ? at.load(gs) * at.load(weight) : at.load(gs);
      };
      Lanes<S> sum_h{};
      Lanes<S> sum_hn{};
      sweep<S>(width, [&](auto at) {
        sum_h += h(at);
        sum_hn += h(at) * n(at);
      });
      const S mean_h = total(sum_h) / S(width);
      const S mean_hn = total(sum_hn) / S(width);
      const S scale = call.statistics.as<S>()[2 * row + 1];
      S* out = dx.as<S>() + row * width;
      sweep<S>(width, [=](auto at) { at.store(out, scale * (h(at) - mean_h - n(at) * mean_hn)); });
    });
  }

  if (dweight.data == nullptr && dbias.data == nullptr) return;
  with_real(call.x.dtype, [&]<class S>(S zero) {
    parallel_for(width, call.rows.count, [&](std::int64_t begin, std::int64_t end) {
      // Each thread sums its own columns, so no result depends on the number of threads.
      std::vector<S> sums(2 * (end - begin));
      S* weights = sums.data();
      S* biases = weights + (end - begin);
      for (std::int64_t row = 0; row < call.rows.count; ++row) {
        const auto n = normalised(zero, row, begin);
        sweep<S>(end - begin, [=, gs = g.as<S>() + row * width + begin](auto at) {
          at.store(weights, at.load(weights) + at.load(gs) * n(at));
          at.store(biases, at.load(biases) + at.load(gs));
        });
      }
      if (dweight.data != nullptr) std::copy_n(weights, end - begin, dweight.as<S>() + begin);
      if (dbias.data != nullptr) std::copy_n(biases, end - begin, dbias.as<S>() + begin);
    });
  });
}

}  // namespace shardgrad::detail::cpu
