#include "shardgrad/kernels/cpu/blas.h"

#ifdef SHARDGRAD_HAS_OPENBLAS

#include <cblas.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail::cpu::blas {
namespace {

#ifdef __AVX2__
constexpr bool kEigenHasAvx2 = true;
#else
constexpr bool kEigenHasAvx2 = false;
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
  if (!kEigenHasAvx2 && processor_has_avx2()) {
    warn("slow matmul",
         fmt::format("matmul runs several times slower than this processor can, because OpenBLAS "
                     "{}; {}, or build shardgrad with -DSHARDGRAD_NATIVE=ON",
                     safe ? fmt::format("has chosen its {} kernels", openblas_get_corename())
                          : "is a serial build, which is not safe for threads",
                     safe ? "set OPENBLAS_CORETYPE=Haswell" : "use its pthread or OpenMP build"));
  }
  return safe && !kEigenHasAvx2;
}

// A build with threads of its own has one thread count for the whole process.
std::mutex mutex;
int users = 0;
int host_threads = 1;

/// A build with OpenMP follows the calling thread's OpenMP setting instead. It must never be told a
/// count, which it would write to that setting.
template <class Work>
void on_this_thread(Work work) {
#ifdef _OPENMP
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    work();
    omp_set_num_threads(threads);
    return;
  }
#endif
  work();
}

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
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
          bool accumulate, S* c, std::int64_t c_leading) {
  const std::int64_t most = std::max({m, n, k, a.leading, b.leading, c_leading});
  if (most > std::numeric_limits<blasint>::max()) {
    fail("matmul: a size or stride of {} is more than this BLAS can count", most);
  }
  const auto call = [&](auto routine) {
    on_this_thread([&] {
      routine(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, m, n, k, alpha, a.data, a.leading, b.data,
              b.leading, accumulate ? 1 : 0, c, c_leading);
    });
  };
  if constexpr (std::is_same_v<S, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

template void gemm(std::int64_t, std::int64_t, std::int64_t, float, Matrix<float>, Matrix<float>,
                   bool, float*, std::int64_t);
template void gemm(std::int64_t, std::int64_t, std::int64_t, double, Matrix<double>, Matrix<double>,
                   bool, double*, std::int64_t);

}  // namespace shardgrad::detail::cpu::blas

#endif
