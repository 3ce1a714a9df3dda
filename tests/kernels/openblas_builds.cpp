// How the library treats each build of OpenBLAS, which a mock of its functions imitates.

#include <cblas.h>
#include <omp.h>

#include <algorithm>

#include "tests/support/testing.h"

namespace {

struct Mock {
  int parallel = OPENBLAS_THREAD;
  std::string core = "Haswell";
  int threads = 3;
  std::vector<int> threads_of_calls;
} mock;

/// Multiplies float64 matrices of ones, which the library has no kernel of its own for. Returns
/// whether that gave a warning.
bool multiply() {
  bool warned = false;
  sg::set_warning_handler([&](const std::string& /*message*/) { warned = true; });
  const sg::Tensor ones = sg::ones({200, 200});
  CHECK(testing::distance(sg::matmul(ones, ones), 200 * ones) == 0);
  sg::set_warning_handler({});
  return warned;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
int openblas_get_parallel() { return mock.parallel; }
char* openblas_get_corename() { return mock.core.data(); }
int openblas_get_num_threads() { return mock.threads; }

void openblas_set_num_threads(int threads) {
  mock.threads = threads;
  if (mock.parallel == OPENBLAS_OPENMP) omp_set_num_threads(threads);
}

void cblas_dgemm(CBLAS_ORDER /*order*/, CBLAS_TRANSPOSE /*of_a*/, CBLAS_TRANSPOSE /*of_b*/,
                 blasint m, blasint n, blasint k, double /*alpha*/, const double* /*a*/,
                 blasint /*a_leading*/, const double* /*b*/, blasint /*b_leading*/, double /*beta*/,
                 double* c, blasint /*c_leading*/) {
  mock.threads_of_calls.push_back(mock.parallel == OPENBLAS_OPENMP ? omp_get_max_threads()
                                                                   : mock.threads);
  std::fill_n(c, m * n, k);
}
// NOLINTEND(readability-identifier-naming)

TEST_CASE("a build with threads uses one, and both of the host's counts stay", "[.][pthread]") {
  omp_set_num_threads(5);
  CHECK(!multiply());
  CHECK(mock.threads_of_calls == std::vector{1});
  CHECK(mock.threads == 3);
  CHECK(omp_get_max_threads() == 5);
}

TEST_CASE("a build with OpenMP does likewise", "[.][openmp]") {
  mock.parallel = OPENBLAS_OPENMP;
  omp_set_num_threads(5);
  CHECK(!multiply());
  CHECK(mock.threads_of_calls == std::vector{1});
  CHECK(mock.threads == 3);
  CHECK(omp_get_max_threads() == 5);
}

TEST_CASE("a serial build is never called", "[.][serial]") {
  mock.parallel = OPENBLAS_SEQUENTIAL;
  multiply();
  CHECK(mock.threads_of_calls.empty());
}

TEST_CASE("kernels that are too old for the processor are avoided, or else warned of",
          "[.][fallback]") {
  mock.core = "Prescott";
  bool too_old = false;
#ifdef __x86_64__
  too_old = __builtin_cpu_supports("avx2") != 0;
#endif
  const bool warned = multiply();
  CHECK((mock.threads_of_calls.empty() || warned) == too_old);
}
