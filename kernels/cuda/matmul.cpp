#include <cublas_v2.h>

#include <map>
#include <optional>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/watchdog.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

/// Makes a call of cuBLAS, which takes memory of its own when it starts, and for each new kernel.
void require(Device device, const char* doing, FunctionRef<cublasStatus_t()> call) {
  cublasStatus_t status = watch(doing, call);
  if (status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED) {
    cudaGetLastError();
    release_cache(device);
    status = watch(doing, call);
  }
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      text("matmul: cuBLAS failed to {}: {}", doing, cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

/// The device must be current, and the caller alone in cuBLAS.
cublasHandle_t handle_of(Device device) {
  static auto* const handles = new std::map<int, cublasHandle_t>;
  if (const auto found = handles->find(device.index); found != handles->end()) return found->second;
  cublasHandle_t handle = nullptr;
  cudaStream_t stream = Gpu::of(device).compute();
  require(device, "start", [&] { return cublasCreate(&handle); });
  require(device, "take a stream", [&] { return cublasSetStream(handle, stream); });
  // By default the partial sums of a bfloat16 product may be rounded to bfloat16.
  require(device, "set its precision", [&] {
    return cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  });
  return (*handles)[device.index] = handle;
}

cudaDataType type_of(const Matrices& matrices) {
  switch (matrices.span.dtype) {
    case DType::BFloat16:
      return CUDA_R_16BF;
    case DType::Float32:
      return CUDA_R_32F;
    case DType::Float64:
      return CUDA_R_64F;
    case DType::Bool:
    case DType::Int64:
      break;
  }
  fail("matmul: cuBLAS cannot multiply {}", traits_of(matrices.span.dtype).name);
}

cublasOperation_t operation_on(const Matrices& matrices) {
  return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS reads a row-major matrix as its transpose, so it is asked for cᵀ = bᵀ aᵀ.
template <class S>
cublasStatus_t multiply(cublasHandle_t handle, const MatmulCall& call,
                        cublasComputeType_t compute) {
  const S alpha = 1;
  const S beta = call.accumulate ? 1 : 0;
  const auto& [batch, m, n, k, a, b, c, accumulate] = call;
  return batch == 1 ? cublasGemmEx_64(handle, operation_on(b), operation_on(a), n, m, k, &alpha,
                                      b.span.data, type_of(b), b.leading, a.span.data, type_of(a),
                                      a.leading, &beta, c.span.data, type_of(c), c.leading, compute,
                                      CUBLAS_GEMM_DEFAULT)
                    : cublasGemmStridedBatchedEx_64(
                          handle, operation_on(b), operation_on(a), n, m, k, &alpha, b.span.data,
                          type_of(b), b.leading, b.batch_stride, a.span.data, type_of(a), a.leading,
                          a.batch_stride, &beta, c.span.data, type_of(c), c.leading, c.batch_stride,
                          batch, compute, CUBLAS_GEMM_DEFAULT);
}

/// The matrices from a row on, or from a column.
Matrices from(Matrices x, std::int64_t row, std::int64_t column) {
  if (x.transposed) std::swap(row, column);
  x.span.data += (row * x.leading + column) * static_cast<std::int64_t>(element_size(x.span.dtype));
  return x;
}

/// cuBLAS's fast kernels want stored rows that are a multiple of 16 bytes long, and that far apart.
/// If only the length is odd, as with padded logits, this parts the few last elements from the
/// rest.
std::optional<std::array<MatmulCall, 2>> parted(const MatmulCall& call) {
  constexpr std::int64_t kLong = 1024;
  const auto step = static_cast<std::int64_t>(16 / element_size(call.a.span.dtype));
  if ((call.a.leading | call.b.leading | call.c.leading) % step != 0) return std::nullopt;
  const auto is_odd = [=](std::int64_t size) { return size > kLong && size % step != 0; };
  MatmulCall most = call;
  MatmulCall rest = call;
  if (is_odd(call.n)) {
    most.n -= rest.n %= step;
    rest.b = from(call.b, 0, most.n);
    rest.c = from(call.c, 0, most.n);
  } else if (is_odd(call.m) && call.a.transposed) {
    most.m -= rest.m %= step;
    rest.a = from(call.a, most.m, 0);
    rest.c = from(call.c, most.m, 0);
  } else if (is_odd(call.k) && (!call.a.transposed || call.b.transposed)) {
    most.k -= rest.k %= step;
    rest.a = from(call.a, 0, most.k);
    rest.b = from(call.b, most.k, 0);
    most.accumulate = true;
  } else {
    return std::nullopt;
  }
  return std::array{rest, most};  // the smaller sum is the one to be rounded twice
}

}  // namespace

void CudaBackend::matmul(Stream stream, const MatmulCall& call) {
  if (const auto parts = parted(call)) {
    for (const MatmulCall& part : *parts) matmul(stream, part);
    return;
  }
  // One product may be several kernels, which share the handle's workspace.
  Gpu::of(stream.device).pace(3);
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  const DeviceGuard guard(stream.device);
  cublasHandle_t handle = handle_of(stream.device);
  const DType dtype = call.a.span.dtype;
  const bool tf32 = dtype == DType::Float32 && library().allow_tf32();
  require(stream.device, "multiply", [&] {
    if (dtype == DType::Float64) return multiply<double>(handle, call, CUBLAS_COMPUTE_64F);
    return multiply<float>(handle, call, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
  });
}

}  // namespace shardgrad::detail::cuda
