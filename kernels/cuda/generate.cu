#include "shardgrad/kernels/cuda/packs.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// A thread runs Philox once, for four elements.
template <class S>
struct Generate {
  Recipe recipe;
  std::int64_t first, count;
  S* out;

  __device__ void operator()(std::int64_t index) const {
    const std::int64_t block = first / 4 + index;
    const Quad<S> quad = cook<S>(recipe, static_cast<std::uint64_t>(block));
    const std::int64_t at = 4 * block - first;
    struct alignas(16) Aligned {
      Quad<S> quad;
    };
    if (at >= 0 && at + 4 <= count && reinterpret_cast<std::uintptr_t>(out + at) % 16 == 0) {
      *reinterpret_cast<Aligned*>(out + at) = {quad};
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (at + i >= 0 && at + i < count) out[at + i] = quad.at[i];
    }
  }
};

/// A thread takes a pack, or a quad if that is more.
template <class T>
struct Dropout {
  static constexpr int N = std::max(kLanes<T>, 4);
  Recipe recipe;
  std::int64_t count;
  const T *x, *before;
  T* after;

  __device__ void operator()(std::int64_t index) const {
    const std::int64_t first = index * N;
    const auto quads = each_lane<N / 4>([&](int i) {
      return cook<Computed<T>>(recipe, static_cast<std::uint64_t>(first / 4 + i));
    });
    const auto values = load_pack<N>(x + first, count - first);
    const auto terms =
        each_lane<N>([&](int lane) { return values[lane] * quads[lane / 4].at[lane % 4]; });
    if (before == nullptr) {
      return store_pack<N>(after + first, count - first, [&](int lane) { return terms[lane]; });
    }
    const auto sums = load_pack<N>(before + first, count - first);
    store_pack<N>(after + first, count - first, [&](int lane) { return sums[lane] + terms[lane]; });
  }
};

}  // namespace

void CudaBackend::generate(Stream stream, const Recipe& recipe, std::int64_t first,
                           std::int64_t count, Span out) {
  with_number(out.dtype, [&]<class S>(S) {
    launch(stream, divide_up(first + count, 4) - first / 4, {bytes_of(count, {out})},
           Generate<S>{recipe, first, count, out.as<S>()});
  });
}

void CudaBackend::dropout(Stream stream, const Recipe& recipe, std::int64_t count, Span x,
                          Total y) {
  with_floating(x.dtype, [&]<class T>(T) {
    launch(stream, divide_up(count, Dropout<T>::N), {bytes_of(count, {x, y.before, y.after})},
           Dropout<T>{recipe, count, x.as<T>(), y.before.as<T>(), y.after.as<T>()});
  });
}

}  // namespace shardgrad::detail::cuda
