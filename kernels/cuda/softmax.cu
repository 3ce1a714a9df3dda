// Softmax and cross entropy. A block takes a row, whose later passes find it in the cache.

#include "shardgrad/kernels/cuda/block.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
__device__ Normalizer<Computed<T>> normalizer_of_row(Packs<T> packs, const T* row) {
  return normalizer_of(packs.count(),
                       [&](std::int64_t i) { return packs.load(row, i, kLowest<Computed<T>>); });
}

template <class T>
struct Softmax {
  using S = Computed<T>;
  Packs<T> packs;
  bool log;
  const T* x;
  T* y;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t first = row * packs.width;
    const Normalizer<S> all = normalizer_of_row(packs, x + first);
    const S factor = log ? math::log(all.sum) : 1 / all.sum;
    for_row(packs.count(), [&](std::int64_t i) {
      const auto logits = packs.load(x + first, i);
      packs.store(y + first, i, [&](int lane) {
        const S shifted = logits[lane] - all.shift;
        return log ? shifted - factor : math::exp(shifted) * factor;
      });
    });
  }
};

template <class T>
struct CrossEntropy {
  using S = Computed<T>;
  Bounds classes;
  std::int64_t stride, ignore_index;
  const T* logits;
  const std::int64_t* labels;
  S* log_sums;
  S* losses;

  __device__ void operator()(std::int64_t row) const {
    const T* x = logits + row * stride;
    const Normalizer<S> all = normalizer_of_row(Packs<T>{classes.length}, x);
    if (threadIdx.x != 0) return;
    const std::int64_t label = labels[row];
    const bool counted = label != ignore_index && classes.admit(label);
    log_sums[2 * row] = counted ? all.shift : 0;
    log_sums[2 * row + 1] = counted ? math::log(all.sum) : 0;
    losses[row] = counted ? math::log(all.sum) - (widen(x[label]) - all.shift) : 0;
  }
};

}  // namespace

void CudaBackend::softmax(Stream stream, Rows rows, bool log, Span x, Span y) {
  with_floating(x.dtype, [&]<class T>(T) {
    launch_rows(stream, rows, {bytes_of(rows.size(), {x, y})},
                Softmax<T>{{rows.width}, log, x.as<T>(), y.as<T>()});
  });
}

void CudaBackend::cross_entropy(Stream stream, const CrossEntropyCall& call, Span losses) {
  with_floating(call.logits.dtype, [&]<class T>(T) {
    launch_rows(
        stream, call.rows,
        {bytes_of(call.rows.size(), {call.logits}) +
         bytes_of(call.rows.count, {call.labels, call.log_sums, call.log_sums, losses})},
        CrossEntropy<T>{Bounds(stream, "cross_entropy", call.rows.width), call.stride(),
                        call.ignore_index, call.logits.as<T>(), call.labels.as<std::int64_t>(),
                        call.log_sums.as<Computed<T>>(), losses.as<Computed<T>>()});
  });
}

}  // namespace shardgrad::detail::cuda
