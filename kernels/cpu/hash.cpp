#include "shardgrad/kernels/portable/hash.h"

#include <atomic>

#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {

void CpuBackend::hash(Stream /*stream*/, std::int64_t count, Span in, Span total) {
  std::atomic<std::uint64_t> all = 0;
  with_words(in.data, in.dtype, count, [&]<class Word>(const Word* words, std::int64_t length) {
    parallel_for(length, 1, [&](std::int64_t begin, std::int64_t end) {
      std::uint64_t sum = 0;
      for (std::int64_t i = begin; i < end; ++i) sum += hash_term(words[i], i);
      all += sum;
    });
  });
  *total.as<std::uint64_t>() = all;
}

}  // namespace shardgrad::detail::cpu
