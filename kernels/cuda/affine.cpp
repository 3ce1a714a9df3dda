// A product with its bias and its addend, in one kernel of cuBLASLt.

#include <cublasLt.h>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/cuda/cublas.h"

namespace shardgrad::detail::cuda {

using namespace cublas;

namespace {

constexpr std::uint32_t kAlignment = 16;

bool is_aligned(Span span, std::int64_t length, std::int64_t leading) {
  const auto size = static_cast<std::int64_t>(element_size(span.dtype));
  return (reinterpret_cast<std::intptr_t>(span.data) | length * size | leading * size) %
             kAlignment ==
         0;
}

/// Whether the call is one for cuBLASLt's fast kernels.
bool suits_epilogue(const AffineCall& call) {
  const auto& [batch, m, n, k, a, b, c, accumulate] = call.product;
  return c.span.dtype != DType::Float64 &&
         std::max({m, n, k, a.leading, b.leading, c.leading}) <= INT32_MAX &&
         is_aligned(a.span, a.transposed ? m : k, a.leading) &&
         is_aligned(b.span, b.transposed ? k : n, b.leading) && is_aligned(c.span, n, c.leading) &&
         is_aligned(call.onto, n, c.leading) && is_aligned(call.bias, n, 0);
}

/// An `AffineCall` in cuBLASLt's terms, which are column-major: cᵀ = bᵀ aᵀ.
struct Described {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t left{}, right{}, out{};
  cublasLtMatmulPreferenceOpaque_t preference{};

  /// Returns the first failure.
  cublasStatus_t describe(const AffineCall& call) {
    const MatmulCall& product = call.product;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    const auto note = [&](cublasStatus_t next) {
      if (status == CUBLAS_STATUS_SUCCESS) status = next;
    };
    const auto lay_out = [&](auto& layout, const Matrices& x, std::int64_t rows,
                             std::int64_t columns) {
      if (x.transposed) std::swap(rows, columns);
      note(cublasLtMatrixLayoutInit(&layout, type_of(x), columns, rows, x.leading));
    };
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      note(cublasLtMatmulDescSetAttribute(&operation, name, static_cast<const void*>(&value),
                                          sizeof value));
    };
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      note(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value));
    };
    lay_out(left, product.b, product.k, product.n);
    lay_out(right, product.a, product.m, product.k);
    lay_out(out, product.c, product.m, product.n);
    note(cublasLtMatmulDescInit(&operation, compute_type(product.a.span.dtype), CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{operation_on(product.b)});
    set(CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{operation_on(product.a)});
    if (call.bias.data != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
      // The choice of a kernel heeds this pointer's alignment, and must not differ between runs.
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{kAlignment});
    }
    note(cublasLtMatmulPreferenceInit(&preference));
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
    // The other schemes round partial sums to the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, kAlignment);
    }
    return status;
  }
};

}  // namespace

bool CudaBackend::affine(Stream stream, const AffineCall& call) {
  if (!suits_epilogue(call)) return false;
  Described plan;
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  // A handle of cuBLAS serves as one of cuBLASLt.
  const auto light = [](const Turn& turn) {
    return reinterpret_cast<cublasLtHandle_t>(turn.handle());
  };
  {
    const Turn turn(stream.device);
    require(stream.device, "describe a product", [&] { return plan.describe(call); });
    require(stream.device, "choose a kernel", [&] {
      const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
          light(turn), &plan.operation, &plan.left, &plan.right, &plan.out, &plan.out,
          &plan.preference, 1, &choice, &found);
      return status == CUBLAS_STATUS_NOT_SUPPORTED ? CUBLAS_STATUS_SUCCESS : status;
    });
  }
  if (found == 0) return false;

  // Between the turns, since making room for it may take other threads' help.
  const Scratch<std::byte> workspace(stream, static_cast<std::int64_t>(choice.workspaceSize));
  const Turn turn(stream.device);
  const MatmulCall& product = call.product;
  const float alpha = 1;
  const float beta = call.onto.data != nullptr ? 1 : 0;
  require(stream.device, "take a bias", [&] {
    return cublasLtMatmulDescSetAttribute(&plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                          static_cast<const void*>(&call.bias.data),
                                          sizeof call.bias.data);
  });
  require(stream.device, "multiply", [&] {
    return cublasLtMatmul(light(turn), &plan.operation, &alpha, product.b.span.data, &plan.left,
                          product.a.span.data, &plan.right, &beta,
                          beta != 0 ? call.onto.data : product.c.span.data, &plan.out,
                          product.c.span.data, &plan.out, &choice.algo, workspace.data(),
                          choice.workspaceSize, Gpu::of(stream.device).compute());
  });
  return true;
}

}  // namespace shardgrad::detail::cuda
