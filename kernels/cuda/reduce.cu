#include "shardgrad/kernels/cuda/sums.cuh"
#include "shardgrad/kernels/portable/range.h"
#include "shardgrad/kernels/portable/recurrence.h"

namespace shardgrad::detail::cuda {
namespace {

struct IntegerSum : Summing<std::int64_t> {
  const std::int64_t* in;
  std::int64_t* out;

  __device__ std::int64_t load(Spot spot) const { return in[spot.at]; }
  __device__ void store(std::int64_t at, std::int64_t sum) const { out[at] = sum; }
};

/// Sum and Mean. The scaled sum is taken beside the plain one, in case that overflows.
template <class T>
struct Sum {
  using S = Computed<T>;
  using Value = Sums<S, 2>;
  static constexpr int N = kLanes<T>;
  S divisor;
  const T* in;
  S* out;

  __device__ auto load(std::int64_t at, std::int64_t left, std::int64_t /*row*/) const {
    const auto x = load_pack<N>(in + at, left);
    return each_lane<N>([&](int lane) { return Value{{x[lane], x[lane] * (1 / far<S>())}}; });
  }
  __device__ void store(std::int64_t at, Value sums) const {
    const S factor = factor_for_sum(sums.of[0]);
    out[at] = (factor == 1 ? sums.of[0] : sums.of[1]) / divisor / factor;
  }
};

/// Likewise with squares, which may need either scale.
template <class T>
struct Norm {
  using S = Computed<T>;
  using Value = Sums<S, 3>;
  static constexpr int N = kLanes<T>;
  const T* in;
  S* out;

  __device__ auto load(std::int64_t at, std::int64_t left, std::int64_t /*row*/) const {
    const auto x = load_pack<N>(in + at, left);
    return each_lane<N>([&](int lane) {
      const S shrunk = x[lane] * (1 / far<S>());
      const S grown = x[lane] * far<S>();
      return Value{{x[lane] * x[lane], shrunk * shrunk, grown * grown}};
    });
  }
  __device__ void store(std::int64_t at, Value sums) const {
    const S factor = factor_for_squares(sums.of[0]);
    const S squares = factor == 1 ? sums.of[0] : factor < 1 ? sums.of[1] : sums.of[2];
    out[at] = math::sqrt(squares) / factor;
  }
};

template <class T>
struct Dot {
  using Value = double;
  static constexpr int N = kLanes<T>;
  const T* a;
  const T* b;
  double* total;

  __device__ auto load(std::int64_t at, std::int64_t left, std::int64_t /*row*/) const {
    const auto x = load_pack<N>(a + at, left);
    const auto y = load_pack<N>(b + at, left);
    return each_lane<N>([&](int lane) { return static_cast<double>(x[lane]) * y[lane]; });
  }
  __device__ void store(std::int64_t /*at*/, double sum) const { *total += sum; }
};

/// Max, Min and ArgMax. Ties go to the first position, which makes the order of no account.
template <class T>
struct Extreme {
  struct Value {
    Computed<T> number;
    std::int64_t position;  ///< Negative for the identity.
  };

  Reducer kind;
  const T* in;
  Span out;

  __device__ Value identity() const { return {0, -1}; }
  __device__ Value load(Spot spot) const { return {widen(in[spot.at]), spot.position}; }
  __device__ bool beats(Computed<T> a, Computed<T> b) const {
    // NOLINTNEXTLINE(misc-redundant-expression): the test for a NaN
    return b == b && (a != a || (kind == Reducer::Min ? a < b : a > b));
  }
  __device__ Value operator()(Value a, Value b) const {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    if (beats(a.number, b.number)) return a;
    return beats(b.number, a.number) || b.position < a.position ? b : a;
  }
  __device__ void store(std::int64_t at, Value best) const {
    if (kind == Reducer::ArgMax) {
      reinterpret_cast<std::int64_t*>(out.data)[at] = best.position;
    } else {
      reinterpret_cast<Computed<T>*>(out.data)[at] = best.number;
    }
  }
};

/// A warp scans a tile of neighbouring columns, `kWarp / columns` positions at a time.
template <class T>
struct Cumsum {
  using S = Running<T>;

  Axis axis;
  bool reversed;
  unsigned columns;
  const T* in;
  T* out;

  __device__ void operator()(std::int64_t block) const {
    const std::int64_t tiles = divide_up(axis.inner, columns);
    const unsigned lane = threadIdx.x;
    const std::int64_t column = block % tiles * columns + lane % columns;
    S before = 0;
    for (std::int64_t start = 0; start < axis.length; start += kWarp / columns) {
      const std::int64_t i = start + lane / columns;
      const bool inside = i < axis.length && column < axis.inner;
      const std::int64_t at =
          (block / tiles * axis.length + (reversed ? axis.length - 1 - i : i)) * axis.inner +
          column;
      S sum = inside ? convert<S>(in[at]) : 0;
      for (unsigned distance = columns; distance < kWarp; distance *= 2) {
        const S earlier = shuffle(sum, (lane - distance) % kWarp);
        if (lane >= distance) sum += earlier;
      }
      sum += before;
      if (inside) out[at] = convert<T>(sum);
      before = shuffle(sum, kWarp - columns + lane % columns);
    }
  }
};

/// A thread takes a line. Products of runs, which a parallel scan needs, could overflow.
template <class T>
struct Recur {
  Axis axis;
  bool reversed;
  const T* factors;
  const T* terms;
  T* y;

  __device__ void operator()(std::int64_t line) const {
    recur_line(axis, reversed, line / axis.inner * axis.length * axis.inner + line % axis.inner,
               factors, terms, y);
  }
};

}  // namespace

void CudaBackend::reduce(Stream stream, Reducer kind, Axis axis, Span in, Span out) {
  const std::int64_t results = axis.outer * axis.inner;
  const Cost cost{bytes_of(results * axis.length, {in}) + bytes_of(results, {out})};
  with_numeric(in.dtype, [&]<class T>(T) {
    if (kind == Reducer::Max || kind == Reducer::Min || kind == Reducer::ArgMax) {
      launch_reduction(stream, axis, cost, Extreme<T>{kind, in.as<T>(), out});
    } else if constexpr (std::is_integral_v<T>) {
      launch_reduction(stream, axis, cost, IntegerSum{{}, in.as<T>(), out.as<T>()});
    } else if (kind == Reducer::Norm) {
      sum_along(stream, axis, cost, Norm<T>{in.as<T>(), out.as<Computed<T>>()});
    } else {
      const auto divisor = Computed<T>(kind == Reducer::Mean ? axis.length : 1);
      sum_along(stream, axis, cost, Sum<T>{divisor, in.as<T>(), out.as<Computed<T>>()});
    }
  });
}

void CudaBackend::cumsum(Stream stream, Axis axis, bool reversed, Span in, Span out) {
  const unsigned columns = power_of_two(axis.inner, 1, kWarp);
  with_numeric(in.dtype, [&]<class T>(T) {
    launch_blocks(stream, axis.outer * divide_up(axis.inner, columns), kWarp,
                  {bytes_of(axis.outer * axis.length * axis.inner, {in, out})},
                  Cumsum<T>{axis, reversed, columns, in.as<T>(), out.as<T>()});
  });
}

void CudaBackend::recur(Stream stream, Axis axis, bool reversed, Span factors, Span terms, Span y) {
  with_one_of<double, std::int64_t>(y.dtype, [&]<class S>(S) {
    using T = Wrapping<S>;
    launch(stream, axis.outer * axis.inner,
           {bytes_of(axis.outer * axis.length * axis.inner, {factors, terms, y})},
           Recur<T>{axis, reversed, factors.as<T>(), terms.as<T>(), y.as<T>()});
  });
}

void CudaBackend::add_dot(Stream stream, std::int64_t count, Span a, Span b, Span total) {
  if (count == 0) return;
  with_real(a.dtype, [&]<class T>(T) {
    const Span other = b.data != a.data ? b : Span{};
    sum_each_row(stream, {1, count}, {bytes_of(count, {a, other}) + bytes_of(1, {total, total})},
                 Dot<T>{a.as<T>(), b.as<T>(), total.as<double>()});
  });
}

}  // namespace shardgrad::detail::cuda
