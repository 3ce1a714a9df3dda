#include "shardgrad/kernels/cuda/vectors.cuh"
#include "shardgrad/kernels/portable/rotation.h"

namespace shardgrad::detail::cuda {
namespace {

/// A thread takes a pack in each half of a row.
template <class T>
struct Rotate {
  RotateCall call;
  std::int64_t packs;

  __device__ void operator()(std::int64_t index) const {
    const std::int64_t first = index % packs * kLanes<T>;
    turn_pairs<T>(call, index / packs, PackAt<T>{first, call.half - first});
  }
};

}  // namespace

void CudaBackend::rotate(Stream stream, const RotateCall& call) {
  with_floating(call.x.dtype, [&]<class T>(T) {
    const std::int64_t packs = divide_up(call.half, kLanes<T>);
    launch(stream, call.rows * packs, {bytes_of<T>((4 * call.rows + 2 * call.period) * call.half)},
           Rotate<T>{call, packs});
  });
}

}  // namespace shardgrad::detail::cuda
