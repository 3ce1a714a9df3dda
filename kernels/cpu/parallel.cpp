#include "shardgrad/kernels/cpu/parallel.h"

#include <algorithm>
#include <exception>
#include <mutex>

#ifdef _OPENMP
#include <omp.h>
#include "shardgrad/runtime/device.h"
#endif

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kLeastWork = 1 << 15;

}  // namespace

void parallel_for(std::int64_t count, std::int64_t cost,
                  FunctionRef<void(std::int64_t, std::int64_t)> work) {
  const std::int64_t parts =
      std::min({std::int64_t{num_threads()}, count, count * cost / kLeastWork});
  if (parts <= 1) return work(0, count);

  std::exception_ptr failure;
  std::mutex mutex;
#ifdef _OPENMP
  if (omp_in_parallel() != 0) return work(0, count);
#pragma omp parallel for num_threads(parts) schedule(static)
#endif
  for (std::int64_t part = 0; part < parts; ++part) {
    try {
      work(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void with_one_openmp_thread(FunctionRef<void()> work) {
#ifdef _OPENMP
  const struct Restore {
    int threads = omp_get_max_threads();
    ~Restore() { omp_set_num_threads(threads); }
  } restore;
  omp_set_num_threads(1);
#endif
  work();
}

}  // namespace shardgrad::detail::cpu
