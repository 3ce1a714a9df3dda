// Column-major matrix products, by their definition.

#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "machine.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace {

using namespace mocks;
using shardgrad::detail::BFloat16;
using shardgrad::detail::convert;

/// A batch of matrices that are `rows` × `columns` once the operation is applied.
struct Operand {
  const void* data;
  cudaDataType type;
  bool transposed;
  std::int64_t rows, columns, leading, stride;

  bool is_valid() const {
    return leading >= std::max<std::int64_t>(1, transposed ? columns : rows);
  }

  std::int64_t element_bytes() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  std::int64_t bytes(std::int64_t batch) const {
    return (stride == 0 ? 1 : batch) * rows * columns * element_bytes();
  }

  bool is_aligned() const {
    const std::int64_t size = element_bytes();
    const std::int64_t length = transposed ? columns : rows;
    return (leading * size | length * size | reinterpret_cast<std::intptr_t>(data)) % 16 == 0;
  }

  /// Calls `visit(element, column-major index)` for each element of one matrix.
  template <class Visit>
  void each(std::int64_t matrix, int device, Visit visit) const {
    const auto walk = [&]<class T>(T) {
      const std::int64_t down = transposed ? leading : 1;
      const std::int64_t across = transposed ? 1 : leading;
      const std::int64_t extent = (rows - 1) * down + (columns - 1) * across + 1;
      auto* first = reinterpret_cast<T*>(
          resolve(static_cast<const T*>(data) + matrix * stride, extent * sizeof(T), device));
      for (std::int64_t j = 0; j < columns; ++j) {
        for (std::int64_t i = 0; i < rows; ++i) visit(first[i * down + j * across], i + j * rows);
      }
    };
    type == CUDA_R_64F ? walk(double{}) : type == CUDA_R_32F ? walk(float{}) : walk(BFloat16{});
  }
};

template <class S>
void multiply(int device, std::int64_t batch, bool tf32, S alpha, const Operand& a,
              const Operand& b, S beta, const Operand& c) {
  const auto read = [&](const Operand& x, std::int64_t matrix) {
    std::vector<S> values(x.rows * x.columns);
    x.each(matrix, device, [&](auto element, std::int64_t at) {
      const auto cut = std::bit_cast<std::uint32_t>(convert<float>(element)) & 0xffffe000U;
      values[at] = tf32 ? std::bit_cast<float>(cut) : convert<S>(element);
    });
    return values;
  };
  for (std::int64_t matrix = 0; matrix < batch; ++matrix) {
    const std::vector<S> left = read(a, matrix);
    const std::vector<S> right = read(b, matrix);
    std::vector<S> sums(c.rows * c.columns);
    for (std::int64_t j = 0; j < c.columns; ++j) {
      for (std::int64_t p = 0; p < a.columns; ++p) {
        const S factor = right[p + j * b.rows];
        for (std::int64_t i = 0; i < c.rows; ++i) {
          sums[i + j * c.rows] += left[i + p * a.rows] * factor;
        }
      }
    }
    c.each(matrix, device, [&]<class T>(T& element, std::int64_t at) {
      element = convert<T>(alpha * sums[at] + (beta == 0 ? 0 : beta * convert<S>(element)));
    });
  }
}

bool is_supported(cudaDataType a, cudaDataType b, cudaDataType c, cublasComputeType_t compute) {
  if (a != b) return false;
  if (a == CUDA_R_64F) return c == a && compute == CUBLAS_COMPUTE_64F;
  if (a == CUDA_R_16BF) return (c == a || c == CUDA_R_32F) && compute == CUBLAS_COMPUTE_32F;
  return a == CUDA_R_32F && c == a &&
         (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE   ? "CUBLAS_STATUS_INVALID_VALUE"
         : status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                                 : "CUBLAS_STATUS_EXECUTION_FAILED";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto lock = lock_machine();
  if (!take_workspace()) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = new cublasContext{current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
    long long a_stride, const void* b, cudaDataType b_type, int64_t ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int64_t ldc, long long c_stride, int64_t batch,
    cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const auto lock = lock_machine();
  const Operand left{a, a_type, op_a != CUBLAS_OP_N, m, k, lda, a_stride};
  const Operand right{b, b_type, op_b != CUBLAS_OP_N, k, n, ldb, b_stride};
  const Operand out{c, c_type, false, m, n, ldc, c_stride};
  if (std::min({m, n, k, batch}) < 1 || !left.is_valid() || !right.is_valid() || !out.is_valid()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!is_supported(a_type, b_type, c_type, compute)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const int device = handle->device;
  if (device != current_device() || device != handle->stream->device) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  const bool aligned = left.is_aligned() && right.is_aligned() && out.is_aligned();
  if (!aligned && std::min({m, n, k}) >= 8) ++counts().unaligned_products;
  const auto start = [&]<class S>(S) {
    const std::int64_t passes = *static_cast<const S*>(beta) == 0 ? 1 : 2;
    const Work work{"cuBLAS", left.bytes(batch) + right.bytes(batch) + passes * out.bytes(batch),
                    2 * batch * m * n * k,
                    a_type == CUDA_R_16BF                     ? kBFloat16Rate
                    : compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? kTf32Rate
                                                              : kExactRate};
    enqueue_work(handle->stream, work,
                 [=, scale = *static_cast<const S*>(alpha), kept = *static_cast<const S*>(beta)] {
                   multiply(device, batch, compute == CUBLAS_COMPUTE_32F_FAST_TF32, scale, left,
                            right, kept, out);
                   return true;
                 });
  };
  compute == CUBLAS_COMPUTE_64F ? start(double{}) : start(float{});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                               const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
                               const void* b, cudaDataType b_type, int64_t ldb, const void* beta,
                               void* c, cudaDataType c_type, int64_t ldc,
                               cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                       algorithm);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
