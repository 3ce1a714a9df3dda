// Softmax and cross entropy. A block takes a row, whose later passes find it in the cache.

#include "shardgrad/kernels/cuda/block.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
struct Softmax {
  using S = Wide<T>;
  std::int64_t width;
  bool log;
  const T* x;
  T* y;

  __device__ void operator()(std::int64_t row) const {
    const auto logit = [&](std::int64_t i) { return widen(x[row * width + i]); };
    const Normalizer<S> all = normalizer_of(width, logit);
    const S factor = log ? math::log(all.sum) : 1 / all.sum;
    for_row(width, [&](std::int64_t i) {
      const S shifted = logit(i) - all.shift;
      y[row * width + i] = convert<T>(log ? shifted - factor : math::exp(shifted) * factor);
    });
  }
};

template <class T>
struct SoftmaxBackward {
  using S = Wide<T>;
  std::int64_t width;
  bool log;
  const T* g;
  const T* y;
  T* dx;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t first = row * width;
    const S sum = sum_row(width, [&](std::int64_t i) {
      return widen(g[first + i]) * (log ? 1 : widen(y[first + i]));
    });
    for_row(width, [&](std::int64_t i) {
      const S cotangent = widen(g[first + i]);
      const S out = widen(y[first + i]);
      dx[first + i] = convert<T>(log ? cotangent - math::exp(out) * sum : out * (cotangent - sum));
    });
  }
};

template <class T>
struct CrossEntropy {
  using S = Wide<T>;
  Bounds classes;
  std::int64_t ignore_index;
  const T* logits;
  const std::int64_t* labels;
  S* log_sums;
  S* losses;

  __device__ void operator()(std::int64_t row) const {
    const auto logit = [&](std::int64_t i) { return widen(logits[row * classes.length + i]); };
    const Normalizer<S> all = normalizer_of(classes.length, logit);
    if (threadIdx.x != 0) return;
    const std::int64_t label = labels[row];
    const bool counted = label != ignore_index && classes.admit(label);
    log_sums[2 * row] = counted ? all.shift : 0;
    log_sums[2 * row + 1] = counted ? math::log(all.sum) : 0;
    losses[row] = counted ? math::log(all.sum) - (logit(label) - all.shift) : 0;
  }
};

template <class T>
struct CrossEntropyBackward {
  using S = Wide<T>;
  std::int64_t width, ignore_index;
  const T* logits;
  const std::int64_t* labels;
  const S* log_sums;
  const S* g;
  T* dlogits;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t label = labels[row];
    const bool counted = label != ignore_index && label >= 0 && label < width;
    const S shift = log_sums[2 * row];
    const S rest = log_sums[2 * row + 1];
    const S scale = g[row];
    const T* __restrict__ in = logits + row * width;
    T* __restrict__ out = dlogits + row * width;
    for_row(width, [&](std::int64_t i) {
      const S slope = math::exp(widen(in[i]) - shift - rest) - S(i == label);
      out[i] = convert<T>(counted ? scale * slope : 0);
    });
  }
};

}  // namespace

void CudaBackend::softmax(Stream stream, Rows rows, bool log, Span x, Span y) {
  with_floating(x.dtype, [&]<class T>(T) {
    launch_rows(stream, rows, Softmax<T>{rows.width, log, x.as<T>(), y.as<T>()});
  });
}

void CudaBackend::softmax_backward(Stream stream, Rows rows, bool log, Span g, Span y, Span dx) {
  with_floating(y.dtype, [&]<class T>(T) {
    launch_rows(stream, rows,
                SoftmaxBackward<T>{rows.width, log, g.as<T>(), y.as<T>(), dx.as<T>()});
  });
}

void CudaBackend::cross_entropy(Stream stream, const CrossEntropyCall& call, Span losses) {
  with_floating(call.logits.dtype, [&]<class T>(T) {
    launch_rows(stream, call.rows,
                CrossEntropy<T>{Bounds(stream, "cross_entropy", call.rows.width), call.ignore_index,
                                call.logits.as<T>(), call.labels.as<std::int64_t>(),
                                call.log_sums.as<Wide<T>>(), losses.as<Wide<T>>()});
  });
}

void CudaBackend::cross_entropy_backward(Stream stream, const CrossEntropyCall& call, Span g,
                                         Span dlogits) {
  with_floating(call.logits.dtype, [&]<class T>(T) {
    launch_rows(stream, call.rows,
                CrossEntropyBackward<T>{call.rows.width, call.ignore_index, call.logits.as<T>(),
                                        call.labels.as<std::int64_t>(), call.log_sums.as<Wide<T>>(),
                                        g.as<Wide<T>>(), dlogits.as<T>()});
  });
}

}  // namespace shardgrad::detail::cuda
