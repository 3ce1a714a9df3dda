// A product with a single matrix is an op of its own in either orientation, so that at every
// order a weight's edge leads straight to the weight, and its gradient is summed in place.

#include "shardgrad/autograd/ops/matmul.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/parts/padded_rows.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/kernels/calls/reduce.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Array regrouped(const Array& array, const Dims& shape) {
  std::optional<Array> view = array.viewed(shape);
  return view ? std::move(*view) : densified(array).as(shape);
}

/// [..., n] as [rows, n].
Array rows_of(const Array& array) {
  if (array.rank() == 2) return array;
  return regrouped(array, {axis_of(array.shape, array.rank() - 1).outer, array.shape.back()});
}

/// out = x w, or x wᵀ, row by row.
void project_into(const char* op, const Array& out, const Array& x, const Array& w, bool transposed,
                  bool accumulate) {
  multiply(op, rows_of(x), transposed ? w.transposed(0, 1) : w, rows_of(out), accumulate);
}

/// out = aᵀ b, summed over all rows.
void correlate_into(const char* op, const Array& out, const Array& a, const Array& b,
                    bool accumulate) {
  multiply(op, rows_of(a).transposed(0, 1), rows_of(b), out, accumulate);
}

Tensor record_projection(const char* op, Array out, const Tensor& x, const Tensor& w,
                         const Tensor& bias, bool transposed);
Tensor record_correlation(const char* op, Array out, const Tensor& a, const Tensor& b);

/// An input's gradient for a recorded pass, which `compute` fills only if anything will read it.
Array gradient_values(const Step& s, std::size_t input, Addend compute) {
  const Edge& edge = s.input(input);
  if (!s.needs_values(input)) return filled({}, 0, edge.dtype, edge.device).expanded(edge.shape);
  Array values = Array::empty(s.node().name, edge.shape, edge.dtype, edge.device);
  compute(values, true);
  return values;
}

void give_projection(Step& s, std::size_t input, const Tensor& x, const Tensor& w,
                     bool transposed) {
  const char* op = s.node().name;
  const auto product = [&](const Array& sum, bool fresh) {
    project_into(op, sum, array_of(op, x), array_of(op, w), transposed, !fresh);
  };
  if (!Step::recording()) return s.write(input, product);
  s.give(input, record_projection(op, gradient_values(s, input, product), x, w, {}, transposed));
}

void give_correlation(Step& s, std::size_t input, const Tensor& a, const Tensor& b) {
  const char* op = s.node().name;
  const auto product = [&](const Array& sum, bool fresh) {
    correlate_into(op, sum, array_of(op, a), array_of(op, b), !fresh);
  };
  if (!Step::recording()) return s.write(input, product);
  s.give(input, record_correlation(op, gradient_values(s, input, product), a, b));
}

void give_sum_of_rows(Step& s, std::size_t input, const Tensor& g) {
  const char* op = s.node().name;
  if (Step::recording()) return s.give(input, g);
  s.write(input, [&](const Array& sum, bool fresh) {
    sum_rows(op, sum, rows_of(array_of(op, g)), fresh);
  });
}

Tensor project(const char* op, const Tensor& x, const Tensor& w, const Tensor& bias,
               bool transposed, bool padded = false) {
  const Array& input = array_of(op, x);
  const Array& weight = array_of(op, w);
  Dims shape = input.shape;
  shape.back() = weight.shape[transposed ? 0 : 1];
  Array out = (padded ? empty_padded_rows : Array::empty)(op, shape, input.dtype(), input.device());
  if (bias.defined()) {
    const Pins together(op, {reading(input), reading(weight), reading(array_of(op, bias))});
    const DType dtype = kernel_dtype(out);
    const Array sum = dtype == out.dtype() ? out : Array::empty(op, shape, dtype, out.device());
    assign(sum, array_of(op, bias));
    project_into(op, sum, input, weight, transposed, true);
    if (dtype != out.dtype()) assign(out, sum);
  } else {
    project_into(op, out, input, weight, transposed, false);
  }
  return record_projection(op, std::move(out), x, w, bias, transposed);
}

Tensor record_projection(const char* op, Array out, const Tensor& x, const Tensor& w,
                         const Tensor& bias, bool transposed) {
  return record(op, std::move(out), {x, w, bias}, {{x, for_input(1)}, {w, for_input(0)}},
                [transposed](Step& s) {
                  const Tensor& g = s.cotangent();
                  if (s.needs(0)) give_projection(s, 0, g, s.saved(1), !transposed);
                  if (s.needs(1) && transposed) give_correlation(s, 1, g, s.saved(0));
                  if (s.needs(1) && !transposed) give_correlation(s, 1, s.saved(0), g);
                  give_sum_of_rows(s, 2, g);
                });
}

Tensor record_correlation(const char* op, Array out, const Tensor& a, const Tensor& b) {
  return record(op, std::move(out), {a, b}, {{a, for_input(1)}, {b, for_input(0)}}, [](Step& s) {
    if (s.needs(0)) give_projection(s, 0, s.saved(1), s.cotangent(), true);
    if (s.needs(1)) give_projection(s, 1, s.saved(0), s.cotangent(), false);
  });
}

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
  return record("matmul", std::move(out), {a, b}, {{a, for_input(1)}, {b, for_input(0)}},
                [](Step& s) {
                  s.give(0, [&] { return batched(s.cotangent(), transpose(s.saved(1), -1, -2)); });
                  s.give(1, [&] { return batched(transpose(s.saved(0), -1, -2), s.cotangent()); });
                });
}

void check_types(const char* op, const Tensor& a, const Tensor& b) {
  if (floating_array_of(op, a).dtype() != floating_array_of(op, b).dtype()) {
    fail("{}: its operands are {} and {}; convert one with to(dtype)", op, a.dtype(), b.dtype());
  }
}

Tensor affine(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
              bool transposed) {
  check_types(op, x, weight);
  if (weight.dim() != 2 || x.dim() == 0 || x.size(-1) != weight.size(transposed ? 1 : 0)) {
    fail("{}: an input of {} does not fit a weight of {}, which is {}", op, x.shape(),
         weight.shape(), transposed ? "[out, in]" : "[in, out]");
  }
  if (bias.defined()) {
    check_types(op, x, bias);
    if (bias.shape() != Dims{weight.size(transposed ? 0 : 1)}) {
      fail("{}: a bias of {} does not fit a weight of {}", op, bias.shape(), weight.shape());
    }
  }
  return project(op, x, weight, bias, transposed);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_types("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0) {
    fail("matmul: {} and {} include a scalar; multiply with *", a.shape(), b.shape());
  }
  if (a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul: {} and {} do not align{}", a.shape(), b.shape(),
         a.size(-1) == b.size(-1) ? "; transpose the second operand?" : "");
  }
  if (b.dim() == 1) return squeeze(project("matmul", a, unsqueeze(b, 1), {}, false), -1);
  if (b.dim() == 2) return project("matmul", a, b, {}, false);
  return a.dim() == 1 ? squeeze(batched(unsqueeze(a, 0), b), -2) : batched(a, b);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return affine("linear", x, weight, bias, true);
}

Tensor detail::linear_in_padded_rows(const Tensor& x, const Tensor& weight) {
  return project("linear", x, weight, {}, true, true);
}

Tensor addmm(const Tensor& bias, const Tensor& x, const Tensor& weight) {
  array_of("addmm", bias);
  return affine("addmm", x, weight, bias, false);
}

}  // namespace shardgrad
