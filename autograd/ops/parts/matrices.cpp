#include "shardgrad/autograd/ops/parts/matrices.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/interrupt.h"

namespace shardgrad::detail {

Tensor wide_matrices(const char* op, const Tensor& a) {
  if (floating_array_of(op, a).rank() < 2) fail("{}: {} has no matrices", op, a.shape());
  return to(a, DType::Float64);
}

Tensor square_matrices(const char* op, const Tensor& a) {
  if (floating_array_of(op, a).rank() < 2 || a.size(-1) != a.size(-2)) {
    fail("{}: {} has no square matrices", op, a.shape());
  }
  return to(a, DType::Float64);
}

RightSides::RightSides(const char* op, const Tensor& a, const Tensor& b)
    : vectors(array_of(op, b).rank() == 1 || b.shape() == batch_and(a, a.size(-2))),
      dtype(b.dtype()) {
  if (dtype != a.dtype() || b.device() != a.device()) {
    fail("{}: its operands are {} on {} and {} on {}; convert one with to()", op, a.dtype(),
         a.device(), dtype, b.device());
  }
  if (b.dim() == 0 || b.size(vectors ? -1 : -2) != a.size(-2)) {
    fail("{}: a right-hand side of {} does not fit matrices of {}", op, b.shape(), a.shape());
  }
  matrices = to(vectors ? unsqueeze(b, -1) : b, DType::Float64);
  broadcast_shapes(op, batch_and(a), batch_and(matrices));
}

Tensor RightSides::like_given(const Tensor& x) const {
  return to(vectors ? squeeze(x, -1) : x, dtype);
}

Tensor turned(const Tensor& a) { return transpose(a, -1, -2); }

Tensor identity_like(const Tensor& a) { return eye(a.size(-1), {a.dtype(), a.device()}); }

Dims batch_and(const Tensor& a, const Dims& last) {
  Dims shape = subshape(a.shape(), 0, a.dim() - 2);
  for (const std::int64_t size : last) shape.push_back(size);
  return shape;
}

std::vector<Array> on_host(const char* op, const char* fault, const std::vector<Tensor>& operands,
                           const std::vector<Dims>& results,
                           FunctionRef<bool(std::int64_t n, const MatrixPointers&)> kernel) {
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
    const std::int64_t matrices = a.numel() == 0 ? 0 : count(batch_and(a));
    for (std::int64_t i = 0; i < matrices; ++i) {
      check_interrupt();
      MatrixPointers pointers{};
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

Tensor solved(const char* op, const Tensor& a, const Tensor& b, cpu::Triangle triangle) {
  using cpu::Triangle;
  const Array x =
      on_host(op, "singular", {a, b}, {b.shape()}, [&](std::int64_t n, const MatrixPointers& p) {
        return cpu::solve(n, b.size(-1), triangle, p[0], p[1], p[2]);
      })[0];
  const Triangle other =
      std::array{Triangle::Both, Triangle::Upper, Triangle::Lower}[static_cast<int>(triangle)];
  return record(op, x, {a, b}, {a, {kResult, for_input(0)}},
                [op, other](NodeContext& c) {
                  const Tensor db = solved(op, turned(c.saved(0)), c.cotangent(), other);
                  c.give(0, [&] { return -matmul(db, turned(c.saved(1))); });
                  c.give(1, db);
                },
                {by_matrices(a)});
}

}  // namespace shardgrad::detail
