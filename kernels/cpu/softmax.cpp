#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/softmax_row.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cpu {

void CpuBackend::softmax(Stream /*stream*/, Rows rows, bool log, Span x, Span y) {
  each_row(x.dtype, rows, [&]<class S>(S, std::int64_t row) {
    const S* in = x.as<S>() + row * rows.width;
    S* out = y.as<S>() + row * rows.width;
    if (!log) {
      softmax_row(in, rows.width, out);
      return;
    }
    const Normalizer<S> normalizer = exponentiate<S>(in, rows.width, nullptr);
    const S log_sum = math::log(normalizer.sum);
    sweep<S>(rows.width, [&](auto at) { at.store(out, at.load(in) - normalizer.shift - log_sum); });
  });
}

void CpuBackend::cross_entropy(Stream /*stream*/, const CrossEntropyCall& call, Span losses) {
  const std::int64_t width = call.rows.width;
  each_row(call.logits.dtype, call.rows, [&]<class S>(S, std::int64_t row) {
    const std::int64_t label = call.labels.as<std::int64_t>()[row];
    S* terms = call.log_sums.as<S>() + 2 * row;
    losses.as<S>()[row] = terms[0] = terms[1] = 0;
    if (label == call.ignore_index) return;
    if (label < 0 || label >= width) {
      fail("cross_entropy: label {} in row {} is out of range for {} classes", label, row, width);
    }
    const S* x = call.logits.as<S>() + row * call.stride();
    const Normalizer<S> normalizer = exponentiate<S>(x, width, nullptr);
    terms[0] = normalizer.shift;
    terms[1] = math::log(normalizer.sum);
    losses.as<S>()[row] = terms[0] - x[label] + terms[1];
  });
}

}  // namespace shardgrad::detail::cpu
