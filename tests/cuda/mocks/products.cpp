// Column-major matrix products, by their definition.

#include "products.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "machine.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

namespace mocks {
namespace {

using shardgrad::detail::BFloat16;
using shardgrad::detail::convert;

struct Operand : Factor {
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
void multiply(int device, const Product& product, S alpha, S beta) {
  const Operand a{product.a}, b{product.b}, c{product.c}, d{product.d};
  const Operand bias{{product.bias, d.type, false, d.rows, 1, d.rows, 0}};
  const auto read = [&](const Operand& x, std::int64_t matrix, bool tf32 = false) {
    std::vector<S> values(x.rows * x.columns);
    x.each(matrix, device, [&](auto element, std::int64_t at) {
      const auto cut = std::bit_cast<std::uint32_t>(convert<float>(element)) & 0xffffe000U;
      values[at] = tf32 ? std::bit_cast<float>(cut) : convert<S>(element);
    });
    return values;
  };
  for (std::int64_t matrix = 0; matrix < product.batch; ++matrix) {
    const bool tf32 = product.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<S> left = read(a, matrix, tf32);
    const std::vector<S> right = read(b, matrix, tf32);
    std::vector<S> sums(c.rows * c.columns);
    for (std::int64_t j = 0; j < c.columns; ++j) {
      for (std::int64_t term = 0; term < a.columns; ++term) {
        const std::int64_t p = product.backwards ? a.columns - 1 - term : term;
        const S factor = right[p + j * b.rows];
        for (std::int64_t i = 0; i < c.rows; ++i) {
          sums[i + j * c.rows] += left[i + p * a.rows] * factor;
        }
      }
    }
    const std::vector<S> kept = beta != 0 ? read(c, matrix) : std::vector<S>(sums.size());
    const std::vector<S> column = bias.data != nullptr ? read(bias, 0) : std::vector<S>(d.rows);
    d.each(matrix, device, [&]<class T>(T& element, std::int64_t at) {
      element = convert<T>(alpha * sums[at] + beta * kept[at] + column[at % d.rows]);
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

cublasStatus_t start_product(int device, cudaStream_t stream, const Product& product) {
  const auto lock = lock_machine();
  const Operand a{product.a}, b{product.b}, c{product.c}, d{product.d};
  const std::int64_t batch = product.batch;
  const std::int64_t shortest = std::min({d.rows, d.columns, a.columns});
  if (std::min(shortest, batch) < 1 || !a.is_valid() || !b.is_valid() || !c.is_valid() ||
      !d.is_valid() || a.rows != d.rows || b.columns != d.columns || a.columns != b.rows) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!is_supported(a.type, b.type, d.type, product.compute)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (device != current_device() || device != stream->device) return CUBLAS_STATUS_EXECUTION_FAILED;
  const bool aligned = a.is_aligned() && b.is_aligned() && d.is_aligned();
  if (!aligned && shortest >= 8) ++counts().unaligned_products;
  const auto start = [&]<class S>(S) {
    const S alpha = *static_cast<const S*>(product.alpha);
    const S beta = *static_cast<const S*>(product.beta);
    const Work work{"cuBLAS",
                    a.bytes(batch) + b.bytes(batch) + (beta != 0 ? c.bytes(batch) : 0) +
                        d.bytes(batch) +
                        (product.bias != nullptr ? d.rows * d.element_bytes() : 0) +
                        2 * product.workspace_bytes,
                    2 * batch * d.rows * d.columns * a.columns,
                    a.type == CUDA_R_16BF                             ? kBFloat16Rate
                    : product.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? kTf32Rate
                                                                      : kExactRate};
    enqueue_work(stream, work, [=] {
      multiply(device, product, alpha, beta);
      return true;
    });
  };
  product.compute == CUBLAS_COMPUTE_64F ? start(double{}) : start(float{});
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace mocks
