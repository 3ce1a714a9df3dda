// The graph of each op is in float64, between two conversions.

#include "shardgrad/autograd/ops/linalg.h"

#include <cmath>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/kernels/interface/linalg.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::linalg {

using namespace detail;

namespace {

Tensor turned(const Tensor& a) { return transpose(a, -1, -2); }

Tensor square_matrices(const char* op, const Tensor& a) {
  if (floating_array_of(op, a).rank() < 2 || a.size(-1) != a.size(-2)) {
    fail("{}: {} has no square matrices", op, a.shape());
  }
  return to(a, DType::Float64);
}

Footprint by_matrices(const Tensor& a) { return Footprint::leading(a.dim() - 2); }

Tensor identity_like(const Tensor& a) { return eye(a.size(-1), {a.dtype(), a.device()}); }

/// A kernel's operands and then its results, for one matrix of the batch.
using Pointers = std::array<double*, 3>;

/// Runs a kernel on the host for each matrix of the first operand. The other operands and the
/// results have the same batch. `fault` says what is wrong with a matrix that the kernel refuses.
std::vector<Array> on_host(const char* op, const char* fault, const std::vector<Tensor>& operands,
                           const std::vector<Dims>& results,
                           FunctionRef<bool(std::int64_t n, const Pointers&)> kernel) {
  cpu_backend();  // checks that the processor can run the kernels
  const Tensor& a = operands.front();
  std::vector<Array> arrays;
  std::vector<Use> uses;
  arrays.reserve(operands.size() + results.size());
  for (const Tensor& operand : operands) {
    const Array values = densified(array_of(op, to(operand.detach(), Device::cpu())));
    uses.push_back(reading(arrays.emplace_back(values)));
  }
  for (const Dims& shape : results) {
    uses.push_back(
        writing(arrays.emplace_back(Array::empty(op, shape, DType::Float64, Device::cpu()))));
  }
  {
    const Pins pins(op, uses);
    const std::int64_t n = a.size(-1);
    const std::int64_t matrices = n == 0 ? 0 : a.numel() / (n * n);
    for (std::int64_t i = 0; i < matrices; ++i) {
      Pointers pointers{};
      for (std::size_t k = 0; k < arrays.size(); ++k) {
        pointers[k] = reinterpret_cast<double*>(pins[k]) + i * (arrays[k].size() / matrices);
      }
      if (!kernel(n, pointers)) fail("{}: matrix {} of {} is {}", op, i, a.shape(), fault);
    }
  }
  arrays.erase(arrays.begin(), arrays.begin() + std::ssize(operands));
  for (Array& result : arrays) {
    if (a.device() != result.device()) result = moved(result, a.device());
  }
  return arrays;
}

/// a⁻¹ b, for equal batches.
Tensor solved(const char* op, const Tensor& a, const Tensor& b) {
  const std::int64_t columns = b.size(-1);
  const Array x =
      on_host(op, "singular", {a, b}, {b.shape()}, [&](std::int64_t n, const Pointers& p) {
        return cpu::solve(n, columns, p[0], p[1], p[2]);
      })[0];
  return record(op, x, {a, b}, {a, {kResult, for_input(0)}},
                [op](NodeContext& c) {
                  const Tensor db = solved(op, turned(c.saved(0)), c.cotangent());
                  c.give(0, [&] { return -matmul(db, turned(c.saved(1))); });
                  c.give(1, db);
                },
                {by_matrices(a)});
}

Tensor inverse(const char* op, const Tensor& a) {
  const Tensor y = solved(op, a.detach(), expand(identity_like(a), a.shape()));
  return record(op, array_of(op, y), {a}, {kResult},
                [](NodeContext& c) {
                  const Tensor back = turned(c.saved(0));
                  c.give(0, -matmul(back, matmul(c.cotangent(), back)));
                },
                {by_matrices(a)});
}

/// a⁻¹ b, broadcast. One matrix is factorised once, however many b has.
Tensor solved_for_matrices(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dim() == 2 && b.dim() > 2) {
    const Tensor rows_first = transpose(b, 0, -2);
    return transpose(reshape(solved(op, a, flatten(rows_first, 1)), rows_first.shape()), 0, -2);
  }
  Dims shape = broadcast_shapes(op, subshape(a.shape(), 0, a.dim() - 2),
                                subshape(b.shape(), 0, b.dim() - 2));
  shape.push_back(-1);
  shape.push_back(-1);
  return solved(op, expand(a, shape), expand(b, shape));
}

// For a = L Lᵀ, and Φ the symmetric matrix that has half the lower triangle of Lᵀ g: L⁻ᵀ Φ L⁻¹.
void differentiate_cholesky(NodeContext& c) {
  const char* op = c.node().name;
  const Tensor upper = turned(c.saved(0));
  const Tensor lower = tril(matmul(upper, c.cotangent()));
  const Tensor phi = (lower + turned(tril(lower, -1))) / 2;
  c.give(0, solved(op, upper, turned(solved(op, upper, phi))));
}

// V M Vᵀ, where M has the eigenvalues' cotangents on its diagonal, and elsewhere the skew part of
// Vᵀ g over the gaps between the eigenvalues.
void differentiate_eigh(NodeContext& c) {
  const Tensor vectors = c.saved(1);
  if (c.cotangent(0).defined()) {
    c.give(0, matmul(vectors * unsqueeze(c.cotangent(0), -2), turned(vectors)));
  }
  if (!c.cotangent(1).defined()) return;
  const Tensor values = c.saved(0);
  const Tensor gaps = unsqueeze(values, -2) - unsqueeze(values, -1);
  const Tensor turns = matmul(turned(vectors), c.cotangent(1));
  const Tensor m =
      (turns - turned(turns)) / (2 * where(identity_like(vectors) != 0, INFINITY, gaps));
  c.give(0, matmul(vectors, matmul(m, turned(vectors))));
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  constexpr const char* op = "linalg::solve";
  const Tensor matrices = square_matrices(op, a);
  if (array_of(op, b).dtype() != a.dtype() || b.device() != a.device()) {
    fail("{}: its operands are {} on {} and {} on {}; convert one with to()", op, a.dtype(),
         a.device(), b.dtype(), b.device());
  }
  const bool vectors = b.dim() == 1 || b.shape() == subshape(a.shape(), 0, a.dim() - 1);
  if (b.dim() == 0 || b.size(vectors ? -1 : -2) != a.size(-1)) {
    fail("{}: a right-hand side of {} does not fit matrices of {}", op, b.shape(), a.shape());
  }
  const Tensor sides = to(b, DType::Float64);
  const Tensor x = solved_for_matrices(op, matrices, vectors ? unsqueeze(sides, -1) : sides);
  return to(vectors ? squeeze(x, -1) : x, a.dtype());
}

Tensor inv(const Tensor& a) {
  constexpr const char* op = "linalg::inv";
  const Tensor y = inverse(op, square_matrices(op, a));
  return to(y, a.dtype());
}

Tensor cholesky(const Tensor& a, bool upper) {
  constexpr const char* op = "linalg::cholesky";
  Tensor matrices = square_matrices(op, a);
  if (upper) matrices = turned(matrices);
  const Array lower =
      on_host(op, "not positive definite", {matrices}, {a.shape()},
              [](std::int64_t n, const Pointers& p) { return cpu::cholesky(n, p[0], p[1]); })[0];
  const Tensor y =
      record(op, lower, {matrices}, {kResult}, differentiate_cholesky, {by_matrices(a)});
  return to(upper ? turned(y) : y, a.dtype());
}

SignedLog slogdet(const Tensor& a) {
  constexpr const char* op = "linalg::slogdet";
  const Tensor matrices = square_matrices(op, a);
  const Dims batch = subshape(a.shape(), 0, a.dim() - 2);
  const std::vector<Array> parts =
      on_host(op, "", {matrices}, {batch, batch}, [](std::int64_t n, const Pointers& p) {
        cpu::log_determinant(n, p[0], *p[1], *p[2]);
        return true;
      });
  if (a.size(-1) == 0) {
    assign(parts[0], Scalar(1));
    assign(parts[1], Scalar(0));
  }
  const Tensor log_size = record(
      op, parts[1], {matrices}, {matrices},
      [](NodeContext& c) {
        const Tensor slopes = turned(inverse("the derivative of linalg::slogdet", c.saved(0)));
        c.give(0, unsqueeze(unsqueeze(c.cotangent(), -1), -1) * slopes);
      },
      {by_matrices(a)});
  return {to(wrap(parts[0]), a.dtype()), to(log_size, a.dtype())};
}

Eigensystem eigh(const Tensor& a, bool upper) {
  constexpr const char* op = "linalg::eigh";
  Tensor matrices = square_matrices(op, a);
  if (upper) matrices = turned(matrices);
  const std::vector<Array> parts = on_host(
      op, "not finite", {matrices}, {subshape(a.shape(), 0, a.dim() - 1), a.shape()},
      [](std::int64_t n, const Pointers& p) { return cpu::symmetric_eigen(n, p[0], p[1], p[2]); });
  const std::array results{wrap(parts[0]), wrap(parts[1])};
  record_many(op, {&matrices, 1}, results, {results[0], results[1]}, differentiate_eigh,
              {by_matrices(a)});
  return {to(results[0], a.dtype()), to(results[1], a.dtype())};
}

}  // namespace shardgrad::linalg
