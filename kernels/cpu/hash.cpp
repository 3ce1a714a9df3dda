#include "shardgrad/kernels/portable/hash.h"

#include <atomic>
#include <cstring>

#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {

void CpuBackend::hash(Stream /*stream*/, std::int64_t count, Span in, Span total) {
  const std::int64_t bytes = count * static_cast<std::int64_t>(element_size(in.dtype));
  const std::int64_t whole = bytes / 4;
  std::atomic<std::uint64_t> all =
      whole < hash_words(bytes) ? hash_term(word_at(in.data, bytes, whole), whole) : 0;
  parallel_for(whole, 1, [&](std::int64_t begin, std::int64_t end) {
    std::uint64_t sum = 0;
    for (std::int64_t i = begin; i < end; ++i) {
      std::uint32_t word = 0;
      std::memcpy(&word, in.data + 4 * i, sizeof word);
      sum += hash_term(word, i);
    }
    all += sum;
  });
  *total.as<std::uint64_t>() = all;
}

}  // namespace shardgrad::detail::cpu
