#include "shardgrad/kernels/cuda/launch.cuh"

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

}  // namespace

void CudaBackend::generate(Stream stream, const Recipe& recipe, std::int64_t first,
                           std::int64_t count, Span out) {
  with_number(out.dtype, [&]<class S>(S) {
    launch(stream, divide_up(first + count, 4) - first / 4, {bytes_of(count, {out})},
           Generate<S>{recipe, first, count, out.as<S>()});
  });
}

}  // namespace shardgrad::detail::cuda
