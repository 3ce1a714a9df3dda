#include <cublas_v2.h>

#include <map>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

void require(cublasStatus_t status, const char* doing) {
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
  require(cublasCreate(&handle), "start");
  require(cublasSetStream(handle, Gpu::of(device).compute()), "take a stream");
  // By default the partial sums of a bfloat16 product may be rounded to bfloat16.
  require(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "set its precision");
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
void multiply(cublasHandle_t handle, const MatmulCall& call, cublasComputeType_t compute) {
  const S alpha = 1;
  const S beta = call.accumulate ? 1 : 0;
  const auto& [batch, m, n, k, a, b, c, accumulate] = call;
  require(batch == 1 ? cublasGemmEx_64(handle, operation_on(b), operation_on(a), n, m, k, &alpha,
                                       b.span.data, type_of(b), b.leading, a.span.data, type_of(a),
                                       a.leading, &beta, c.span.data, type_of(c), c.leading,
                                       compute, CUBLAS_GEMM_DEFAULT)
                     : cublasGemmStridedBatchedEx_64(
                           handle, operation_on(b), operation_on(a), n, m, k, &alpha, b.span.data,
                           type_of(b), b.leading, b.batch_stride, a.span.data, type_of(a),
                           a.leading, a.batch_stride, &beta, c.span.data, type_of(c), c.leading,
                           c.batch_stride, batch, compute, CUBLAS_GEMM_DEFAULT),
          "multiply");
}

}  // namespace

void CudaBackend::matmul(Stream stream, const MatmulCall& call) {
  // One product may be several kernels that share the handle's workspace.
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  const DeviceGuard guard(stream.device);
  cublasHandle_t handle = handle_of(stream.device);
  if (call.a.span.dtype == DType::Float64) {
    multiply<double>(handle, call, CUBLAS_COMPUTE_64F);
  } else {
    const bool tf32 = call.a.span.dtype == DType::Float32 && library().allow_tf32();
    multiply<float>(handle, call, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
  }
}

}  // namespace shardgrad::detail::cuda
