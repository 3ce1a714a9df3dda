#include <optional>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/cuda/cublas.h"

namespace shardgrad::detail::cuda {

using namespace cublas;

namespace {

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
  const Turn turn(stream.device);
  const cublasComputeType_t compute = compute_type(call.a.span.dtype);
  require(stream.device, "multiply", [&] {
    return compute == CUBLAS_COMPUTE_64F ? multiply<double>(turn.handle(), call, compute)
                                         : multiply<float>(turn.handle(), call, compute);
  });
}

}  // namespace shardgrad::detail::cuda
