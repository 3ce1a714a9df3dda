#include "shardgrad/autograd/ops/parts/projection.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/parts/padded_rows.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/kernels/calls/reduce.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/interrupt.h"

namespace shardgrad::detail {
namespace {

const Array kAbsent;

/// [..., n] as [rows, n]. An undefined array stays so.
Array rows_of(const Array& array) {
  if (!array.defined() || array.rank() == 2) return array;
  return regrouped(array, {axis_of(array.shape, array.rank() - 1).outer, array.shape.back()});
}

/// out = x w + onto + bias, or the same with wᵀ, row by row.
void project_into(const char* op, const Array& out, const Array& x, const Array& w, bool transposed,
                  const Array& onto, const Array& bias) {
  if (w.dtype() != x.dtype()) {
    return project_into(op, out, x, copied(w, x.dtype()), transposed, onto, bias);
  }
  if (transposed) return project_into(op, out, x, w.transposed(0, 1), false, onto, bias);
  if (x.rank() == 2) return multiply_onto(op, x, w, out, onto, bias);
  multiply_onto(op, rows_of(x), w, rows_of(out), rows_of(onto), bias);
}

/// out = aᵀ b + onto, summed over all rows.
void correlate_into(const char* op, const Array& out, const Array& a, const Array& b,
                    const Array& onto) {
  if (a.rank() != 2) return correlate_into(op, out, rows_of(a), rows_of(b), onto);
  multiply_onto(op, a.transposed(0, 1), b, out, onto, kAbsent);
}

/// The distance between the rows of a matrix that has padded ones, and else 0. Its gradient gets
/// them too.
std::int64_t padded_stride(const Tensor& x) {
  const Array& array = array_of("linear", x);
  const bool gaps = array.rank() == 2 && array.strides[0] > array.shape[1];
  return gaps && with_padding(array).shape != array.shape ? array.strides[0] : 0;
}

/// y, which may be one row, with as many as x has.
Tensor expand_rows(const Tensor& y, const Tensor& x) {
  Dims shape = x.shape();
  shape.back() = y.size(-1);
  return expand(y, shape);
}

Tensor record_projection(const char* op, Array out, const Tensor& x, const Tensor& w,
                         const ProjectOptions& options);
Tensor record_correlation(const char* op, Array out, const Tensor& a, const Tensor& b);

/// Adds a product to an input's gradient. `compute(out, onto)` makes it, and `term(values)` records
/// it.
void give_product(NodeContext& c, std::size_t input, std::int64_t stride,
                  FunctionRef<void(const Array&, const Array&)> compute,
                  FunctionRef<Tensor(Array)> term) {
  const Edge& edge = c.input(input);
  if (!NodeContext::recording() && edge.leaf) {
    return c.write(input,
                   [&](const Array& sum, bool fresh) { compute(sum, fresh ? kAbsent : sum); });
  }
  if (!c.needs_values(input)) {
    return c.give(input, term(filled({}, 0, edge.dtype, edge.device).expanded(edge.shape)));
  }
  GradientSum sum = c.open_sum(input, stride != 0 ? Dims{stride, 1} : Dims());
  compute(sum.after, optional_array_of(sum.before));
  const Tensor recorded = NodeContext::recording() ? term(sum.after) : Tensor();
  c.close_sum(input, std::move(sum), recorded);
}

void give_projection(NodeContext& c, std::size_t input, std::int64_t stride, const Tensor& x,
                     const Tensor& w, bool transposed) {
  const char* op = c.node().name;
  give_product(
      c, input, stride,
      [&](const Array& out, const Array& onto) {
        project_into(op, out, array_of(op, x), array_of(op, w), transposed, onto, kAbsent);
      },
      [&](Array values) { return record_projection(op, std::move(values), x, w, {transposed}); });
}

/// Gives aᵀ b, summed over all rows.
void give_correlation(NodeContext& c, std::size_t input, const Tensor& a, const Tensor& b) {
  const char* op = c.node().name;
  give_product(
      c, input, 0,
      [&](const Array& out, const Array& onto) {
        correlate_into(op, out, array_of(op, a), array_of(op, b), onto);
      },
      [&](Array values) { return record_correlation(op, std::move(values), a, b); });
}

void give_sum_of_rows(NodeContext& c, std::size_t input, const Tensor& g) {
  const char* op = c.node().name;
  if (NodeContext::recording()) return c.give(input, g);
  c.write(input, [&](const Array& sum, bool fresh) {
    sum_rows(op, sum, rows_of(array_of(op, g)), fresh);
  });
}

Tensor record_projection(const char* op, Array out, const Tensor& x, const Tensor& w,
                         const ProjectOptions& options) {
  const auto derivative = [transposed = options.transposed,
                           stride = padded_stride(x)](NodeContext& c) {
    const Tensor& g = c.cotangent();
    c.give(3, g);
    if (c.needs(0)) give_projection(c, 0, stride, g, c.saved(1), !transposed);
    if (c.needs(1) && transposed) give_correlation(c, 1, g, c.saved(0));
    if (c.needs(1) && !transposed) give_correlation(c, 1, c.saved(0), g);
    give_sum_of_rows(c, 2, g);
  };
  const auto tangents = [&](std::span<const Tensor> t) {
    // Each product adds to the one before.
    ProjectOptions rest{options.transposed, t[2], t[3], options.padded};
    const auto add = [&](const Tensor& rows, const Tensor& weight) {
      if (!rows.defined() || !weight.defined()) return;
      rest.onto = project(op, rows, weight, rest);
      rest.bias = {};
    };
    add(t[0], w);
    add(x, t[1]);
    return std::vector{expand_rows(sum_or_either(rest.onto, rest.bias), t[0].defined() ? t[0] : x)};
  };
  Footprint footprint = Footprint::leading(x.dim() - 1).with_weights({1, 2}, {1});
  footprint.product = options.transposed ? Footprint::Product::OutIn : Footprint::Product::InOut;
  return record(op, std::move(out), {x, w, options.bias, options.onto},
                {{x, for_input(1)}, {w, for_input(0)}}, derivative, {footprint, {}, tangents});
}

Tensor record_correlation(const char* op, Array out, const Tensor& a, const Tensor& b) {
  return record(op, std::move(out), {a, b}, {{a, for_input(1)}, {b, for_input(0)}},
                [a_stride = padded_stride(a), b_stride = padded_stride(b)](NodeContext& c) {
                  if (c.needs(0)) give_projection(c, 0, a_stride, c.saved(1), c.cotangent(), true);
                  if (c.needs(1)) give_projection(c, 1, b_stride, c.saved(0), c.cotangent(), false);
                });
}

}  // namespace

Tensor project(const char* op, const Tensor& x, const Tensor& w, const ProjectOptions& options) {
  check_interrupt();
  const Array& input = array_of(op, x);
  Dims shape = input.shape;
  shape.back() = w.size(options.transposed ? 0 : 1);
  // Anomaly mode looks at the operands once it has the result.
  const bool reuses = options.onto.defined() && unshared(options.onto) && !is_anomaly_enabled();
  const Array& onto = optional_array_of(options.onto);
  const auto fresh = options.padded && shape.size() == 2 ? empty_padded_rows : Array::empty;
  Array out = reuses ? onto : fresh(op, shape, input.dtype(), input.device());
  project_into(op, out, input, array_of(op, w), options.transposed, onto,
               optional_array_of(options.bias));
  return record_projection(op, std::move(out), x, w, options);
}

Tensor checked_projection(const char* op, const Tensor& x, const Tensor& w,
                          const ProjectOptions& options) {
  const bool transposed = options.transposed;
  check_factor_types(op, x, w);
  if (w.dim() != 2 || x.dim() == 0 || x.size(-1) != w.size(transposed ? 1 : 0)) {
    fail("{}: an input of {} does not fit a weight of {}, which is {}", op, x.shape(), w.shape(),
         transposed ? "[out, in]" : "[in, out]");
  }
  Dims shape = x.shape();
  shape.back() = w.size(transposed ? 0 : 1);
  const auto check_term = [&](const char* name, const Tensor& term, const Dims& wanted) {
    if (!term.defined()) return;
    check_factor_types(op, x, term);
    if (term.shape() != wanted) {
      fail("{}: a {} of {} does not fit a weight of {}", op, name, term.shape(), w.shape());
    }
  };
  check_term("bias", options.bias, shape.back());
  check_term("residual", options.onto, shape);
  return project(op, x, w, options);
}

void check_factor_types(const char* op, const Tensor& a, const Tensor& b) {
  if (floating_array_of(op, a).dtype() != floating_array_of(op, b).dtype()) {
    fail("{}: its operands are {} and {}; convert one with to(dtype)", op, a.dtype(), b.dtype());
  }
}

}  // namespace shardgrad::detail
