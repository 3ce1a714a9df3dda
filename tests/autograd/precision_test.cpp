// Every row of the op table and its derivatives in the narrow types, against float64: over
// long rows, at very large and small scales, and in a pass that is recorded.

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "tests/autograd/support/op_table.h"
#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using testing::OpCase;
using testing::Tensors;

/// x repeated along a dimension, up to a length.
Tensor repeated(const Tensor& x, std::int64_t dim, std::int64_t length) {
  std::vector<Tensor> halves{x, x};
  while (halves[0].size(dim) < length) halves.assign(2, sg::cat(halves, dim));
  return halves[0].slice(dim, 0, length).contiguous();
}

/// A cotangent that every type holds exactly. It is positive and repeats along every dimension, so
/// that the roundings of a long sum add up.
Tensor cotangent_for(const Tensor& y) {
  sg::Dims period = y.shape();
  for (std::size_t dim = 0; dim < period.size(); ++dim) period[dim] = 3;
  Tensor g = (testing::seeded(period, 5).abs() + 0.25).to(DType::BFloat16).to(y.dtype());
  for (std::int64_t dim = 0; dim < y.dim(); ++dim) g = repeated(g, dim, y.size(dim));
  return g;
}

Tensors converted(Tensors tensors, DType dtype) {
  for (Tensor& x : tensors) x = x.detach().to(dtype).requires_grad_();
  return tensors;
}

/// The result, and then for each order each input's gradient of all of the order before.
Tensors derivatives(const OpCase& op, const Tensors& inputs, int order,
                    bool last_recorded = false) {
  Tensors all{op(inputs)};
  Tensors terms = all;
  for (int done = 1; done <= order; ++done) {
    std::erase_if(terms, [](const Tensor& term) { return !term.requires_grad(); });
    sg::GradOptions options{.create_graph = done < order || last_recorded, .allow_unused = true};
    for (const Tensor& term : terms) options.grad_outputs.push_back(cotangent_for(term));
    terms = terms.empty() ? Tensors(inputs.size()) : sg::grad(terms, inputs, options);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!terms[i].defined()) terms[i] = sg::zeros_like(inputs[i]);
      all.push_back(terms[i]);
    }
  }
  for (Tensor& x : all) x = x.detach().to(DType::Float64);
  return all;
}

double largest(const Tensor& x) { return sg::norm(x, INFINITY).item<double>(); }

std::int64_t elements(const Tensors& tensors) {
  std::int64_t count = 0;
  for (const Tensor& x : tensors) count += x.numel();
  return count;
}

/// For each row that has a derivative, its smallest case whose first operand has several elements.
std::vector<OpCase> rows() {
  std::map<std::string, OpCase> smallest;
  for (const OpCase& op : testing::op_cases()) {
    const Tensors inputs = op.inputs();
    if (inputs[0].numel() < 2 || !op(inputs).requires_grad()) continue;
    OpCase& kept = smallest.try_emplace(op.torch, op).first->second;
    if (elements(inputs) < elements(kept.inputs())) kept = op;
  }
  std::vector<OpCase> all;
  all.reserve(smallest.size());
  for (const auto& [torch, op] : smallest) all.push_back(op);
  return all;
}

/// For each operand the dimension to lengthen, or −1.
using Stretch = std::vector<std::int64_t>;

Tensors stretched(const OpCase& op, const Stretch& stretch, std::int64_t length) {
  Tensors inputs = converted(op.inputs(), DType::Float32);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (stretch[i] >= 0) inputs[i] = repeated(inputs[i].detach(), stretch[i], length);
  }
  return converted(inputs, DType::Float32);
}

/// The ways to lengthen an op's operands that it accepts, and that include no other such way.
std::vector<Stretch> least_stretches(const OpCase& op) {
  std::vector<Stretch> all{{}};
  for (const sg::Dims& shape : op.shapes) {
    for (const Stretch& start : std::exchange(all, {})) {
      for (std::int64_t dim = -1; dim < std::ssize(shape); ++dim) {
        if (dim < 0 || shape[dim] > 0) all.emplace_back(start).push_back(dim);
      }
    }
  }
  std::vector<Stretch> least;
  for (const Stretch& stretch : std::span(all).subspan(1)) {
    const auto included = [&](const Stretch& other) {
      return std::equal(
          other.begin(), other.end(), stretch.begin(),
          [](std::int64_t part, std::int64_t dim) { return part < 0 || part == dim; });
    };
    if (std::any_of(least.begin(), least.end(), included)) continue;
    if (testing::unless_refused(op, stretched(op, stretch, 24)).defined()) least.push_back(stretch);
  }
  return least;
}

/// Whether the op sums along the stretch, and its results grow no faster than its operands.
bool worth_stretching(const OpCase& op, const Stretch& stretch) {
  const Tensors shorter = derivatives(op, stretched(op, stretch, 24), 1);
  const Tensors longer = derivatives(op, stretched(op, stretch, 48), 1);
  if (longer[0].numel() > 3 * shorter[0].numel()) return false;
  const auto same_start = [](const Tensor& a, const Tensor& b) {
    return a.numel() == 0 || testing::distance(a.flatten()[0], b.flatten()[0]) < 1e-5;
  };
  return !std::equal(shorter.begin(), shorter.end(), longer.begin(), same_start);
}

bool mentions(const OpCase& op, std::initializer_list<const char*> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](const char* part) { return op.name().find(part) != std::string::npos; });
}

/// Whether a row is to be right when it is stretched so.
bool in_reach(const OpCase& op, const Stretch& stretch) {
  // The row takes the sine of a long sum.
  if (mentions(op, {"waves"})) return false;
  // A long recurrence is a graph of millions of ops, and no sum.
  if (mentions(op, {"recur("})) return false;
  // Attention adds its products in float32, so only its rows of keys are made long.
  if (mentions(op, {"sdpa("})) return stretch[0] < 0 && stretch[1] == std::ssize(op.shapes[1]) - 2;
  return !op.quadratic;
}

/// Whether a row is to be right for operands of the scale 2^power.
bool in_reach(const OpCase& op, int power) {
  // The row's own square or inner product does not fit, or it takes the sine of a huge number.
  if (mentions(op, {"positive(", "(x * y).sum() *", "waves"})) return false;
  // The row's matrix is positive definite only if its operand is small.
  if (mentions(op, {"cholesky("})) return power < 0;
  // Attention's scores must fit, and so must the square of a recurrent state.
  if (mentions(op, {"sdpa(", "y.mT).softmax", "recur("})) return power <= 40;
  if (mentions(op, {"heads("})) return power == 20;
  // Near 0, a sigmoid's curvature is only as exact as its value of a half.
  if (mentions(op, {"sigmoid"})) return power > 0;
  // The default eps depends on the type.
  return power > 0 || !mentions(op, {"F.rms_norm(x, y.shape, y)"});
}

/// Checks the value and two orders of derivatives in float32, up to the first that does not fit.
/// Each may err by 2⁻¹⁶ of its largest element, and as far as a small change of the inputs moves
/// it.
void check_float32(const OpCase& op, const Tensors& inputs, double change) {
  Tensors wide = converted(inputs, DType::Float64);
  const Tensors got = derivatives(op, inputs, 2);
  const Tensors expected = derivatives(op, wide, 2);
  for (Tensor& x : wide) x = change == 0 ? x : x * (1 + change * testing::seeded(x.shape(), 9));
  const Tensors moved =
      change == 0 ? expected : derivatives(op, converted(wide, DType::Float64), 2);
  for (std::size_t i = 0; i < got.size() && largest(expected[i]) < 0x1p126; ++i) {
    INFO("the value, then the derivatives: number " << i);
    CHECK(largest(got[i] - expected[i]) <=
          0x1p-16 * largest(expected[i]) + largest(moved[i] - expected[i]) + 0x1p-120);
  }
}

}  // namespace

TEST_CASE("no op loses accuracy over a long row", "[cpu][long]") {
  for (const OpCase& op : rows()) {
    for (const Stretch& stretch : least_stretches(op)) {
      if (!in_reach(op, stretch) || !worth_stretching(op, stretch)) continue;
      CAPTURE(op.name(), stretch);
      check_float32(op, stretched(op, stretch, 3 << 14), 0);
    }
  }
}

TEST_CASE("no op overflows, vanishes or cancels where its result fits", "[cpu]") {
  for (const OpCase& op : rows()) {
    for (const int power : {-120, -70, -40, -20, 20, 40, 70, 120}) {
      if (!in_reach(op, power)) continue;
      // Each operand alone, and then all of them.
      for (std::size_t scaled = 0; scaled <= op.shapes.size(); ++scaled) {
        INFO(op.name() << ", with operand " << scaled << " times 2^" << power);
        Tensors inputs = op.inputs();
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          if (scaled == i || scaled == inputs.size()) inputs[i] = inputs[i] * std::exp2(power);
        }
        check_float32(op, converted(inputs, DType::Float32), 0x1p-19);
      }
    }
  }
}

TEST_CASE("a bfloat16 derivative that is recorded is as exact as one that is not") {
  for (const OpCase& op : rows()) {
    // Where several ops give gradients to one operand, only a recorded pass rounds each of them.
    // That is twice at the second order of an op, and many times in a whole module.
    if (mentions(op, {"heads("})) continue;
    const Tensors inputs = converted(op.inputs(), DType::BFloat16);
    for (const int order : {1, 2}) {
      const Tensors plain = derivatives(op, inputs, order);
      const Tensors recorded = derivatives(op, inputs, order, true);
      for (std::size_t i = 0; i < plain.size(); ++i) {
        INFO(op.name() << " to order " << order << ", number " << i);
        const double rounding = order == 2 && inputs.size() > 1 ? 0x1p-7 : 0;
        CHECK(largest(recorded[i] - plain[i]) <= rounding * largest(plain[i]));
      }
    }
  }
}

TEST_CASE("an outlier at the start of a row costs a normalisation no accuracy") {
  const Tensor row = testing::seeded({1, 1, 1 << 16}, 1).to(DType::Float32);
  row[0][0][0].fill_(1e4);
  const auto slope = [&](DType dtype) {
    const Tensor x = row.to(dtype).detach().requires_grad_();
    const Tensor weights = (1 + testing::seeded(row.shape(), 2)).to(DType::Float32).to(dtype);
    return sg::grad((sg::group_norm(x, 1) * weights).sum(), {x})[0];
  };
  const Tensor expected = slope(DType::Float64);
  CHECK(largest(slope(DType::Float32) - expected) < 1e-4 * largest(expected));
}

TEST_CASE("slopes that fit float32 are right where a share or an exponent does not") {
  const auto slope = [](const std::vector<float>& values, const sg::TensorFunction& f) {
    const Tensor x = sg::from_vector(values).requires_grad_();
    return sg::grad(f(x).sum(), {x}, {.create_graph = true})[0][-1].item<double>();
  };
  CHECK(std::abs(slope({1e25F, 1e-25F}, [](const Tensor& x) { return sg::norm(x, 0.5); }) / 1e25 -
                 1) < 1e-5);
  const Tensor even = sg::from_vector<float>({0x1p25F});
  CHECK(slope({-1}, [&](const Tensor& x) { return sg::pow(x, even); }) == -0x1p25);
  const auto first = [](const Tensor& x) {
    return sg::grad(sg::pow(x, 0.01).sum(), {x}, {.create_graph = true})[0];
  };
  CHECK(std::abs(slope({1e-20F}, first) / (0.01 * -0.99 * std::pow(1e-20, -1.99)) - 1) < 1e-4);
}
