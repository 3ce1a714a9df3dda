#include "shardgrad/kernels/cuda/cublas.h"

#include <map>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/runtime/cuda/watchdog.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda::cublas {
namespace {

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

std::mutex& paced(Device device) {
  // One product may be several kernels, which share the handle's workspace.
  Gpu::of(device).pace(3);
  static auto* const mutex = new std::mutex;
  return *mutex;
}

}  // namespace

Turn::Turn(Device device) : lock_(paced(device)), guard_(device), handle_(handle_of(device)) {}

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

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::Float64) return CUBLAS_COMPUTE_64F;
  const bool tf32 = dtype == DType::Float32 && library().allow_tf32();
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

}  // namespace shardgrad::detail::cuda::cublas
