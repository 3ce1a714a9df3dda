#include "shardgrad/kernels/portable/hash.h"

#include <atomic>
#include <cstring>

#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {

void CpuBackend::hash(Stream /*stream*/, std::span<const HashPart> parts) {
  for (const HashPart& part : parts) {
    const std::int64_t whole = part.bytes / 4;
    std::atomic<std::uint64_t> all = whole < hash_words(part.bytes)
                                         ? hash_term(word_at(part.from, part.bytes, whole), whole)
                                         : 0;
    parallel_for(whole, 1, [&](std::int64_t begin, std::int64_t end) {
      std::uint64_t sum = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        std::uint32_t word = 0;
        std::memcpy(&word, part.from + 4 * i, sizeof word);
        sum += hash_term(word, i);
      }
      all += sum;
    });
    *reinterpret_cast<std::uint64_t*>(part.total) = all;
  }
}

}  // namespace shardgrad::detail::cpu
