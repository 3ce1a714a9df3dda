#include <cublasLt.h>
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

/// Makes the caller alone in cuBLAS, on a device, once its queue has room for a product.
class Turn {
 public:
  explicit Turn(Device device) : lock_(paced(device)), guard_(device), handle_(handle_of(device)) {}

  cublasHandle_t handle() const { return handle_; }

 private:
  static std::mutex& paced(Device device) {
    // One product may be several kernels, which share the handle's workspace.
    Gpu::of(device).pace(3);
    static auto* const mutex = new std::mutex;
    return *mutex;
  }

  std::lock_guard<std::mutex> lock_;
  DeviceGuard guard_;
  cublasHandle_t handle_;
};

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::Float64) return CUBLAS_COMPUTE_64F;
  const bool tf32 = dtype == DType::Float32 && library().allow_tf32();
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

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

/// An `AffineCall` in cuBLASLt's terms, transposed as in `multiply`.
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
