#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/runtime/numbers/classify.h"

namespace shardgrad::detail::cpu {
namespace {

// Short runs are summed in their own type and the runs' sums in this, so error does not grow.
template <class S>
using Wide = std::conditional_t<std::is_integral_v<S>, S, double>;

constexpr std::int64_t kRun = 256;

template <class S>
Wide<S> sum_row(const S* x, std::int64_t length) {
  Wide<S> sum = 0;
  for (std::int64_t i = 0; i < length; i += kRun) {
    Lanes<S> run{};
    sweep<S>(std::min(kRun, length - i), [&](auto at) { run += at.load(x + i); });
    sum += total(run);
  }
  return sum;
}

template <class S>
void sum_columns(const S* x, Axis axis, std::int64_t columns, S* out) {
  constexpr std::int64_t rows_in_run = 32;
  std::array<Wide<S>, kRun> sums;
  std::array<S, kRun> run;
  std::fill_n(sums.begin(), columns, 0);
  for (std::int64_t first = 0; first < axis.length; first += rows_in_run) {
    std::fill_n(run.begin(), columns, 0);
    for (std::int64_t row = first; row < std::min(first + rows_in_run, axis.length); ++row) {
      sweep<S>(columns, [&](auto at) {
        at.store(run.data(), at.load(run.data()) + at.load(x + row * axis.inner));
      });
    }
    for (std::int64_t i = 0; i < columns; ++i) sums[i] += run[i];
  }
  std::copy_n(sums.begin(), columns, out);
}

template <class S>
void sum(Axis axis, const S* in, S* out) {
  const std::int64_t strips = (axis.inner + kRun - 1) / kRun;
  const std::int64_t cost = axis.length * std::min(axis.inner, kRun);
  parallel_for(axis.outer * strips, cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (axis.inner == 1) {
        out[i] = static_cast<S>(sum_row(in + i * axis.length, axis.length));
        continue;
      }
      const std::int64_t outer = i / strips;
      const std::int64_t column = i % strips * kRun;
      sum_columns(in + outer * axis.length * axis.inner + column, axis,
                  std::min(kRun, axis.inner - column), out + outer * axis.inner + column);
    }
  });
}

/// Calls `work(i, offset)` for each line along the axis, with the offset of its first element.
template <class F>
void each_line(Axis axis, F work) {
  parallel_for(axis.outer * axis.inner, axis.length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      work(i, i / axis.inner * axis.length * axis.inner + i % axis.inner);
    }
  });
}

template <class S>
std::int64_t winner(const S* x, Axis axis, bool smallest) {
  std::int64_t best = 0;
  for (std::int64_t i = 0; i < axis.length; ++i) {
    const S value = x[i * axis.inner];
    if (is_nan(value)) return i;
    if (smallest ? value < x[best * axis.inner] : value > x[best * axis.inner]) best = i;
  }
  return best;
}

}  // namespace

void CpuBackend::reduce(Stream /*stream*/, Reducer kind, Axis axis, Span in, Span out) {
  with_number(in.dtype, [&]<class S>(S) {
    if (kind == Reducer::Sum) return sum(axis, in.as<S>(), out.as<S>());
    each_line(axis, [&](std::int64_t i, std::int64_t offset) {
      const std::int64_t best = winner(in.as<S>() + offset, axis, kind == Reducer::Min);
      if (kind == Reducer::ArgMax) {
        out.as<std::int64_t>()[i] = best;
      } else {
        out.as<S>()[i] = in.as<S>()[offset + best * axis.inner];
      }
    });
  });
}

void CpuBackend::cumsum(Stream /*stream*/, Axis axis, bool reversed, Span in, Span out) {
  with_number(in.dtype, [&]<class S>(S) {
    each_line(axis, [&](std::int64_t /*line*/, std::int64_t offset) {
      Wide<S> sum = 0;
      for (std::int64_t i = 0; i < axis.length; ++i) {
        const std::int64_t at = offset + (reversed ? axis.length - 1 - i : i) * axis.inner;
        sum += in.as<S>()[at];
        out.as<S>()[at] = static_cast<S>(sum);
      }
    });
  });
}

void CpuBackend::add_dot(Stream /*stream*/, std::int64_t count, Span a, Span b, Span total) {
  with_real(a.dtype, [&]<class S>(S) {
    // Products are taken in float64, where the square of a large float32 does not overflow.
    constexpr std::int64_t ways = 16;
    std::array<double, ways> sums{};
    const S* x = a.as<S>();
    const S* y = b.as<S>();
    std::int64_t i = 0;
    for (; i + ways <= count; i += ways) {
      for (std::int64_t j = 0; j < ways; ++j) sums[j] += double{x[i + j]} * double{y[i + j]};
    }
    for (; i < count; ++i) sums[0] += double{x[i]} * double{y[i]};
    for (const double sum : sums) *total.as<double>() += sum;
  });
}

}  // namespace shardgrad::detail::cpu
