// cuBLASLt, as far as products with a bias go.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <new>

#include "machine.h"
#include "products.h"

using namespace mocks;

namespace {

struct Layout {
  cudaDataType type;
  std::int64_t rows, columns, leading;
};

struct Operation {
  cublasComputeType_t compute;
  std::int32_t transposes_a = CUBLAS_OP_N, transposes_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  std::uintptr_t bias = 0;
};

struct Preference {
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

/// A kernel needs all the alignment that it was allowed to count on, and some workspace.
struct Algorithm {
  std::array<std::uint32_t, 4> alignments;
  std::uintptr_t bias_alignment;
  std::uint64_t workspace;
};

template <class T, class Opaque>
T& inside(Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *std::launder(reinterpret_cast<T*>(opaque));
}

template <class T>
cublasStatus_t take(T& field, const void* value, std::size_t size) {
  if (value == nullptr || size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

Factor factor_of(const void* data, cublasLtMatrixLayout_t described, bool transposed) {
  const Layout& layout = inside<Layout>(described);
  return {data,
          layout.type,
          transposed,
          transposed ? layout.columns : layout.rows,
          transposed ? layout.rows : layout.columns,
          layout.leading,
          0};
}

bool is_aligned(const void* pointer, std::uintptr_t alignment) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
  new (layout)
      Layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  if (scale != (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  new (operation) Operation{compute};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t /*size*/) {
  new (preference) Preference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t described,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  auto& operation = inside<Operation>(described);
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return take(operation.transposes_a, value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return take(operation.transposes_b, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return take(operation.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return take(operation.bias, value, size);
    default:
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t described,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  auto& preference = inside<Preference>(described);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return take(preference.workspace, value, size);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return take(preference.reductions, value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return take(preference.alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
                  size);
    default:
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t described, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preferred, int wanted, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  const auto& preference = inside<Preference>(preferred);
  if ((preference.reductions & ~std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) != 0) {
    crash("cuBLASLt was allowed to round partial sums to the result's type");
  }
  // The library promises no kernel for any shape, so this one has none for a single column.
  *found = 0;
  if (inside<Layout>(d).columns == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
  const std::uintptr_t bias = inside<Operation>(described).bias | 256;
  results[0] = {};
  results[0].workspaceSize = std::min<std::uint64_t>(preference.workspace, 1024);
  new (&results[0].algo) Algorithm{preference.alignments, bias & -bias, results[0].workspaceSize};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t described,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = lock_machine();
  const int device = reinterpret_cast<cublasHandle_t>(handle)->device;
  const auto& operation = inside<Operation>(described);
  const auto& algorithm = inside<const Algorithm>(chosen);
  const bool biased = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
  const void* bias = biased ? std::bit_cast<const void*>(operation.bias) : nullptr;
  if ((biased && bias == nullptr) || workspace_bytes < algorithm.workspace ||
      !is_aligned(workspace, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (workspace_bytes > 0) resolve(workspace, workspace_bytes, device);
  const auto& needs = algorithm.alignments;
  if (!is_aligned(a, needs[0]) || !is_aligned(b, needs[1]) || !is_aligned(c, needs[2]) ||
      !is_aligned(d, needs[3]) || !is_aligned(bias, algorithm.bias_alignment)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  return start_product(
      device, stream,
      {1, operation.compute, alpha, beta,
       factor_of(a, a_layout, operation.transposes_a != CUBLAS_OP_N),
       factor_of(b, b_layout, operation.transposes_b != CUBLAS_OP_N), factor_of(c, c_layout, false),
       factor_of(d, d_layout, false), bias, static_cast<std::int64_t>(algorithm.workspace), true});
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
