#pragma once

#include <cublas_v2.h>

#include <cstdint>

struct cublasContext {  // NOLINT(readability-identifier-naming)
  int device = 0;
  cudaStream_t stream = nullptr;
};

/// What the mocks of cuBLAS and cuBLASLt share.
namespace mocks {

/// A batch of column-major matrices that are `rows` × `columns` once the operation is applied.
struct Factor {
  const void* data;
  cudaDataType type;
  bool transposed;
  std::int64_t rows, columns, leading, stride;
};

/// d = alpha a b + beta c + bias, where the bias is one column.
struct Product {
  std::int64_t batch;
  cublasComputeType_t compute;
  const void *alpha, *beta;
  Factor a, b, c, d;
  const void* bias = nullptr;
  std::int64_t workspace_bytes = 0;
  /// The two libraries need not add in one order.
  bool backwards = false;
};

/// Checks the product and enqueues it.
cublasStatus_t start_product(int device, cudaStream_t stream, const Product& product);

}  // namespace mocks
