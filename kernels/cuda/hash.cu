#include "shardgrad/kernels/cuda/reduce.cuh"
#include "shardgrad/kernels/portable/hash.h"

namespace shardgrad::detail::cuda {
namespace {

template <class Word>
struct Hash : Summing<std::uint64_t> {
  const Word* words;
  std::uint64_t* total;

  __device__ Value load(Spot spot) const { return hash_term(words[spot.at], spot.at); }
  __device__ void store(std::int64_t /*at*/, Value sum) const { *total = sum; }
};

}  // namespace

void CudaBackend::hash(Stream stream, std::int64_t count, Span in, Span total) {
  with_words(in.data, in.dtype, count, [&]<class Word>(const Word* words, std::int64_t length) {
    launch_reduction(stream, {1, length, 1}, {bytes_of(count, {in})},
                     Hash<Word>{{}, words, total.as<std::uint64_t>()});
  });
}

}  // namespace shardgrad::detail::cuda
