#include "shardgrad/autograd/ops/matmul.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor batched(const Tensor& a, const Tensor& b) {
  const Array& left = array_of("matmul", a);
  const Array& right = array_of("matmul", b);
  const Dims batch = broadcast_shapes("matmul", subshape(left.shape, 0, left.rank() - 2),
                                      subshape(right.shape, 0, right.rank() - 2));
  const auto with_sides = [](Dims shape, std::int64_t rows, std::int64_t columns) {
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const auto matrices = [&](const Array& x) {
    const std::int64_t rows = x.shape[x.rank() - 2];
    return regrouped(x.expanded(with_sides(batch, rows, x.shape.back())),
                     {count(batch), rows, x.shape.back()});
  };
  Array out =
      Array::empty("matmul", with_sides(batch, a.size(-2), b.size(-1)), a.dtype(), a.device());
  multiply("matmul", matrices(left), matrices(right), matrices(out), false);
  const auto tangents = bilinear(a, b, batched);
  return record("matmul", std::move(out), {a, b}, {{a, for_input(1)}, {b, for_input(0)}},
                [](NodeContext& c) {
                  c.give(0, [&] { return batched(c.cotangent(), transpose(c.saved(1), -1, -2)); });
                  c.give(1, [&] { return batched(transpose(c.saved(0), -1, -2), c.cotangent()); });
                },
                {Footprint::along(DimSet{3U << batch.size()}, batch.size() + 2), {}, tangents});
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_factor_types("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0) {
    fail("matmul: {} and {} include a scalar; multiply with *", a.shape(), b.shape());
  }
  if (a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul: {} and {} do not align{}", a.shape(), b.shape(),
         a.size(-1) == b.size(-1) ? "; transpose the second operand?" : "");
  }
  if (b.dim() == 1) return squeeze(project("matmul", a, unsqueeze(b, 1), {}), -1);
  if (b.dim() == 2) return project("matmul", a, b, {});
  return a.dim() == 1 ? squeeze(batched(unsqueeze(a, 0), b), -2) : batched(a, b);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return checked_projection("linear", x, weight, {.transposed = true, .bias = bias});
}

Tensor addmm(const Tensor& bias, const Tensor& x, const Tensor& weight) {
  array_of("addmm", bias);
  return checked_projection("addmm", x, weight, {.bias = bias});
}

}  // namespace shardgrad
