#include "shardgrad/kernels/cuda/parts.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class T>
struct Copy {
  static constexpr int N = kLanes<T>;
  static constexpr bool kRunsBeside = true;
  Computed<T> factor;

  static std::int64_t bytes(const CopyPart& part) {
    return bytes_of<T>(part.count) * (1 + (part.from != nullptr) + part.adds);
  }

  __device__ void operator()(const CopyPart& part, std::int64_t first, std::int64_t left) const {
    T* to = reinterpret_cast<T*>(part.to) + first;
    std::array<Computed<T>, N> from{}, before{};
    if (part.from != nullptr) {
      from = load_pack<N>(reinterpret_cast<const T*>(part.from) + first, left);
    }
    if (part.adds) before = load_pack<N>(to, left);
    store_pack<N>(to, left, [&](int lane) {
      return part.adds ? before[lane] + factor * from[lane] : factor * from[lane];
    });
  }
};

}  // namespace

void CudaBackend::copy(Stream stream, DType dtype, double factor, std::span<const CopyPart> parts) {
  with_floating(dtype,
                [&]<class T>(T) { launch_parts(stream, parts, Copy<T>{Computed<T>(factor)}); });
}

}  // namespace shardgrad::detail::cuda
