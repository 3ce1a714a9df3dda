#pragma once

#include <cublas_v2.h>

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/cuda/gpu.h"

/// What all calls of cuBLAS and cuBLASLt share.
namespace shardgrad::detail::cuda::cublas {

/// Makes the caller alone in cuBLAS, on a device, once its queue has room for a product.
class Turn {
 public:
  explicit Turn(Device device);

  cublasHandle_t handle() const { return handle_; }

 private:
  std::lock_guard<std::mutex> lock_;
  DeviceGuard guard_;
  cublasHandle_t handle_;
};

/// Makes a call of cuBLAS, which takes memory of its own when it starts, and for each new kernel.
void require(Device device, const char* doing, FunctionRef<cublasStatus_t()> call);

cudaDataType type_of(const Matrices& matrices);
cublasOperation_t operation_on(const Matrices& matrices);
cublasComputeType_t compute_type(DType dtype);

}  // namespace shardgrad::detail::cuda::cublas
