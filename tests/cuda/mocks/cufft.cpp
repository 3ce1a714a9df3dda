// Batches of transforms in one dimension, by their definition.

#include <cufft.h>

#include <complex>
#include <cstring>
#include <map>
#include <memory>
#include <numbers>
#include <vector>

#include "machine.h"

using namespace mocks;

namespace {

struct Transforms {
  int device = 0;
  bool allocates = true;
  cufftType type{};
  std::int64_t length = 0, rows = 0;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  /// Held by the work that is enqueued.
  std::shared_ptr<int> in_use = std::make_shared<int>();
};

constexpr std::size_t kWorkspaceBytes = 1024;

std::map<cufftHandle, Transforms>& plans() {
  static auto* const all = new std::map<cufftHandle, Transforms>;
  return *all;
}

/// One row, where a real side has `length` numbers and the other `length` / 2 + 1 pairs.
template <class T>
void transform_row(std::int64_t n, bool real_in, bool real_out, int sign, T* in, T* out) {
  std::vector<std::complex<double>> x(n), roots(n);
  for (std::int64_t j = 0; j < n; ++j) {
    const bool mirrored = real_out && 2 * j > n;
    const T* pair = in + 2 * (mirrored ? n - j : j);
    x[j] = real_in ? in[j] : std::complex<double>(pair[0], mirrored ? -pair[1] : pair[1]);
    roots[j] = std::polar(1.0, sign * 2 * std::numbers::pi * double(j) / double(n));
  }
  // The result for a spectrum that is not Hermitian is undefined, and its input is lost.
  if (real_out && (x[0].imag() != 0 || (n % 2 == 0 && x[n / 2].imag() != 0))) x[0] = NAN;
  if (real_out) std::fill_n(in, n / 2 * 2 + 2, NAN);
  for (std::int64_t k = 0; k < (real_in ? n / 2 + 1 : n); ++k) {
    std::complex<double> sum;
    for (std::int64_t j = 0; j < n; ++j) sum += x[j] * roots[j * k % n];
    out[real_out ? k : 2 * k] = static_cast<T>(sum.real());
    if (!real_out) out[2 * k + 1] = static_cast<T>(sum.imag());
  }
}

template <class T>
cufftResult start_transforms(cufftHandle handle, cufftType type, void* in, void* out, int sign) {
  const auto lock = lock_machine();
  const Transforms plan = plans().at(handle);
  if (plan.type != type || plan.device != current_device()) return CUFFT_INVALID_PLAN;
  if (plan.allocates) crash("cuFFT took a workspace behind the allocator's back");
  if ((reinterpret_cast<std::uintptr_t>(in) | reinterpret_cast<std::uintptr_t>(out)) %
          (2 * sizeof(T)) !=
      0) {
    return CUFFT_INVALID_VALUE;
  }
  const bool real_in = type == CUFFT_R2C || type == CUFFT_D2Z;
  const bool real_out = type == CUFFT_C2R || type == CUFFT_Z2D;
  const std::int64_t n = plan.length, pairs = real_in || real_out ? n / 2 + 1 : n;
  const std::int64_t read = real_in ? n : 2 * pairs, written = real_out ? n : 2 * pairs;
  const std::int64_t bytes = plan.rows * std::int64_t{sizeof(T)};
  enqueue_work(plan.stream, {"cufftExec", (read + written) * bytes}, [=] {
    std::memset(resolve(plan.workspace, kWorkspaceBytes, plan.device), 0xff, kWorkspaceBytes);
    auto* from = reinterpret_cast<T*>(resolve(in, read * bytes, plan.device));
    auto* to = reinterpret_cast<T*>(resolve(out, written * bytes, plan.device));
    for (std::int64_t row = 0; row < plan.rows; ++row) {
      transform_row(n, real_in, real_out, sign, from + row * read, to + row * written);
    }
    return true;
  });
  return CUFFT_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// readability-non-const-parameter)
extern "C" {

cufftResult cufftCreate(cufftHandle* handle) {
  const auto lock = lock_machine();
  static cufftHandle last = 0;
  *handle = ++last;
  plans()[last].device = current_device();
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  const auto lock = lock_machine();
  if (plans().at(handle).in_use.use_count() > 1)
    crash("a plan of cuFFT was destroyed while in use");
  plans().erase(handle);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  plans().at(handle).allocates = allocates != 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* lengths,
                                long long* in_sizes, long long /*in_stride*/,
                                long long /*in_distance*/, long long* out_sizes,
                                long long /*out_stride*/, long long /*out_distance*/,
                                cufftType type, long long rows, size_t* workspace) {
  const auto lock = lock_machine();
  if (rank != 1 || in_sizes != nullptr || out_sizes != nullptr) return CUFFT_NOT_SUPPORTED;
  if (lengths[0] < 1 || rows < 1) return CUFFT_INVALID_SIZE;
  if (!take_workspace()) return CUFFT_INTERNAL_ERROR;
  Transforms& plan = plans().at(handle);
  plan.type = type;
  plan.length = lengths[0];
  plan.rows = rows;
  *workspace = kWorkspaceBytes;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  plans().at(handle).stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* workspace) {
  plans().at(handle).workspace = workspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* in, cufftComplex* out, int direction) {
  return start_transforms<float>(plan, CUFFT_C2C, in, out, direction);
}

cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleComplex* out,
                         int direction) {
  return start_transforms<double>(plan, CUFFT_Z2Z, in, out, direction);
}

cufftResult cufftExecR2C(cufftHandle plan, cufftReal* in, cufftComplex* out) {
  return start_transforms<float>(plan, CUFFT_R2C, in, out, CUFFT_FORWARD);
}

cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* in, cufftDoubleComplex* out) {
  return start_transforms<double>(plan, CUFFT_D2Z, in, out, CUFFT_FORWARD);
}

cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* in, cufftReal* out) {
  return start_transforms<float>(plan, CUFFT_C2R, in, out, CUFFT_INVERSE);
}

cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleReal* out) {
  return start_transforms<double>(plan, CUFFT_Z2D, in, out, CUFFT_INVERSE);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// readability-non-const-parameter)
