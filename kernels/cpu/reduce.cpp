#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/sums.h"
#include "shardgrad/kernels/portable/range.h"
#include "shardgrad/kernels/portable/recurrence.h"
#include "shardgrad/runtime/numbers/classify.h"

namespace shardgrad::detail::cpu {
namespace {

template <Reducer kKind, class V>
V term(V x) {
  return kKind == Reducer::Norm ? x * x : x;
}

/// A line's result, from the sum of its terms.
template <Reducer kKind, class S>
S result_of(Wide<S> sum, std::int64_t length) {
  if constexpr (kKind == Reducer::Norm) return S(math::sqrt(sum));
  return S(kKind == Reducer::Mean ? sum / length : sum);
}

/// Writes the results of neighbouring lines, and adds up again any whose terms left the range.
template <Reducer kKind, class S, class Sums>
[[gnu::always_inline]] inline void finish(const Sums& sums, std::int64_t lines, const S* x,
                                          Axis axis, S* out) {
  const auto factor_of = [&](std::int64_t i) -> S {
    if constexpr (std::is_integral_v<S>) {
      return 1;
    } else {
      return kKind == Reducer::Norm ? factor_for_squares(S(sums[i])) : factor_for_sum(out[i]);
    }
  };
  int out_of_range = 0;
  for (std::int64_t i = 0; i < lines; ++i) {
    out[i] = result_of<kKind, S>(sums[i], axis.length);
    out_of_range += factor_of(i) != 1 ? 1 : 0;
  }
  for (std::int64_t i = 0; i < lines && out_of_range > 0; ++i) {
    const double factor = factor_of(i);
    if (factor == 1) continue;
    double sum = 0;
    for (std::int64_t j = 0; j < axis.length; ++j) {
      sum += term<kKind>(x[j * axis.inner + i] * factor);
    }
    out[i] = S(result_of<kKind, double>(sum, axis.length) / factor);
  }
}

template <Reducer kKind, class S>
void add_up(Axis axis, const S* in, S* out) {
  constexpr std::int64_t strip = 256;
  const auto terms = [](const S* x) { return [x](auto at) { return term<kKind>(at.load(x)); }; };
  const std::int64_t strips = (axis.inner + strip - 1) / strip;
  const std::int64_t cost = axis.length * std::min(axis.inner, strip);
  parallel_for(axis.outer * strips, cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (axis.inner == 1) {
        const S* x = in + i * axis.length;
        finish<kKind>(std::array{row_sum<S>(axis.length, terms(x))}, 1, x, axis, out + i);
        continue;
      }
      const std::int64_t outer = i / strips;
      const std::int64_t first = i % strips * strip;
      const std::int64_t columns = std::min(strip, axis.inner - first);
      const S* x = in + outer * axis.length * axis.inner + first;
      ColumnSums<S> sums(columns);
      for (std::int64_t row = 0; row < axis.length; ++row) {
        sums.add_row(terms(x + row * axis.inner));
      }
      finish<kKind>(sums, columns, x, axis, out + outer * axis.inner + first);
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
    if (kind == Reducer::Sum) return add_up<Reducer::Sum>(axis, in.as<S>(), out.as<S>());
    if constexpr (!std::is_integral_v<S>) {
      if (kind == Reducer::Mean) return add_up<Reducer::Mean>(axis, in.as<S>(), out.as<S>());
      if (kind == Reducer::Norm) return add_up<Reducer::Norm>(axis, in.as<S>(), out.as<S>());
    }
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

void CpuBackend::recur(Stream /*stream*/, Axis axis, bool reversed, Span factors, Span terms,
                       Span y) {
  with_one_of<double, std::int64_t>(y.dtype, [&]<class S>(S) {
    using T = Wrapping<S>;
    each_line(axis, [&](std::int64_t /*line*/, std::int64_t offset) {
      recur_line<T>(axis, reversed, offset, factors.as<T>(), terms.as<T>(), y.as<T>());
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
