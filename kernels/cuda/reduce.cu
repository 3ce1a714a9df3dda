#include "shardgrad/kernels/cuda/reduce.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
struct Sum : Summing<Wide<T>> {
  const T* in;
  T* out;

  __device__ Wide<T> load(std::int64_t at, std::int64_t /*position*/) const {
    return widen(in[at]);
  }
  __device__ void store(std::int64_t at, Wide<T> sum) const { out[at] = convert<T>(sum); }
};

template <class T>
struct Dot : Summing<double> {
  const T* a;
  const T* b;
  double* total;

  __device__ double load(std::int64_t at, std::int64_t /*position*/) const {
    return static_cast<double>(a[at]) * b[at];
  }
  __device__ void store(std::int64_t /*at*/, double sum) const { *total += sum; }
};

/// Max, Min and ArgMax. Ties go to the first position, which makes the order of no account.
template <class T>
struct Extreme {
  struct Value {
    Wide<T> number;
    std::int64_t position;  ///< Negative for the identity.
  };

  Reducer kind;
  const T* in;
  Span out;

  __device__ Value identity() const { return {0, -1}; }
  __device__ Value load(std::int64_t at, std::int64_t position) const {
    return {widen(in[at]), position};
  }
  __device__ bool beats(Wide<T> a, Wide<T> b) const {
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
      reinterpret_cast<T*>(out.data)[at] = convert<T>(best.number);
    }
  }
};

/// A warp scans a tile of neighbouring columns, `kWarp / columns` positions at a time.
template <class T>
struct Cumsum {
  // The error of a running sum grows with its length.
  using S = std::conditional_t<std::is_integral_v<T>, T, double>;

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

}  // namespace

void CudaBackend::reduce(Stream stream, Reducer kind, Axis axis, Span in, Span out) {
  with_numeric(in.dtype, [&]<class T>(T) {
    if (kind == Reducer::Sum) {
      launch_reduction(stream, axis, Sum<T>{{}, in.as<T>(), out.as<T>()});
    } else {
      launch_reduction(stream, axis, Extreme<T>{kind, in.as<T>(), out});
    }
  });
}

void CudaBackend::cumsum(Stream stream, Axis axis, bool reversed, Span in, Span out) {
  const unsigned columns = power_of_two(axis.inner, 1, kWarp);
  with_numeric(in.dtype, [&]<class T>(T) {
    launch_blocks(stream, axis.outer * divide_up(axis.inner, columns), kWarp,
                  Cumsum<T>{axis, reversed, columns, in.as<T>(), out.as<T>()});
  });
}

void CudaBackend::add_dot(Stream stream, std::int64_t count, Span a, Span b, Span total) {
  if (count == 0) return;
  with_real(a.dtype, [&]<class T>(T) {
    launch_reduction(stream, {1, count, 1}, Dot<T>{{}, a.as<T>(), b.as<T>(), total.as<double>()});
  });
}

}  // namespace shardgrad::detail::cuda
