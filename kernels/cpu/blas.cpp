#include "shardgrad/kernels/cpu/blas.h"

#ifdef SHARDGRAD_HAS_OPENBLAS

#include <cblas.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#include "shardgrad/kernels/cpu/parallel.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail::cpu::blas {
namespace {

#ifdef __AVX2__
constexpr bool kBuiltForAvx2 = true;
#else
constexpr bool kBuiltForAvx2 = false;
#endif

bool processor_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") != 0;
#else
  return false;
#endif
}

/// Whether it has chosen kernels from before AVX2, as it does on a processor that it does not know.
bool has_old_kernels() {
  constexpr std::array old{"Katmai",  "Prescott",  "Core2",      "Penryn",
                           "Nehalem", "Barcelona", "Dunnington", "Sandybridge"};
  return std::any_of(old.begin(), old.end(), [](const char* name) {
    return strcasecmp(name, openblas_get_corename()) == 0;
  });
}

bool decide() {
#ifndef _OPENMP
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {
    return false;  // it could not be kept to one thread
  }
#endif
  // A serial build has no locks unless it was given them, which cannot be asked.
  const bool safe = openblas_get_parallel() != OPENBLAS_SEQUENTIAL;
  const bool slow = has_old_kernels() && processor_has_avx2();
  if (safe && !slow) return true;
  if (!kBuiltForAvx2 && processor_has_avx2()) {
    warn("slow matmul",
         fmt::format("matmul runs several times slower than this processor can, because OpenBLAS "
                     "{}; {}, or build shardgrad with -DSHARDGRAD_NATIVE=ON",
                     safe ? fmt::format("has chosen its {} kernels", openblas_get_corename())
                          : "is a serial build, which is not safe for threads",
                     safe ? "set OPENBLAS_CORETYPE=Haswell" : "use its pthread or OpenMP build"));
  }
  return safe && !kBuiltForAvx2;
}

// A build with threads of its own has one thread count for the whole process.
std::mutex mutex;
int users = 0;
int host_threads = 1;

}  // namespace

bool suits() {
  static const bool answer = decide();
  return answer;
}

void enter() {
  const std::lock_guard lock(mutex);
  if (users++ > 0 || openblas_get_parallel() != OPENBLAS_THREAD) return;
  host_threads = openblas_get_num_threads();
  if (host_threads != 1) openblas_set_num_threads(1);
}

void leave() {
  const std::lock_guard lock(mutex);
  if (--users == 0 && host_threads != 1) openblas_set_num_threads(host_threads);
}

template <class S>
void gemm(const Product<S>& x) {
  const std::int64_t most = std::max({x.m, x.n, x.k, x.a.leading, x.b.leading, x.c_leading});
  if (most > std::numeric_limits<blasint>::max()) {
    fail("matmul: a size or stride of {} is more than this BLAS can count", most);
  }
  const auto call = [&](auto routine) {
    routine(CblasRowMajor, x.a.transposed ? CblasTrans : CblasNoTrans,
            x.b.transposed ? CblasTrans : CblasNoTrans, x.m, x.n, x.k, x.alpha, x.a.data,
            x.a.leading, x.b.data, x.b.leading, x.accumulate ? 1 : 0, x.c, x.c_leading);
  };
  const auto multiply = [&] {
    if constexpr (std::is_same_v<S, float>) {
      call(cblas_sgemm);
    } else {
      call(cblas_dgemm);
    }
  };
  // A build with OpenMP must never be told a count, which it would write to this thread's setting.
  openblas_get_parallel() == OPENBLAS_OPENMP ? with_one_openmp_thread(multiply) : multiply();
}

template void gemm(const Product<float>&);
template void gemm(const Product<double>&);

}  // namespace shardgrad::detail::cpu::blas

#endif
