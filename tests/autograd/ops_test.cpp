// What must hold for every row of the op table; see support/op_rows.h.

#include <cmath>
#include <iostream>
#include <numeric>

#include "tests/autograd/support/op_table.h"
#include "tests/support/fixtures.h"
#include "tests/support/testing.h"

namespace {

using testing::distance;
using testing::OpCase;
using testing::Tensors;
using testing::unless_refused;

constexpr sg::GradcheckOptions kThirdOrder{.order = 3, .eps = 1e-6, .atol = 2e-6, .rtol = 1e-6};

/// cos 1, cos 2 and so on in the shape of y, as in the fixture script.
sg::Tensor cotangent_for(const sg::Tensor& y) {
  return sg::cos(sg::arange(y.numel()) + 1.0).reshape(y.shape()).to(y.dtype());
}

/// The result and, if it is floating, each input's gradient.
Tensors value_and_gradients(const OpCase& op, const Tensors& inputs) {
  const sg::Tensor y = op(inputs);
  Tensors all{y};
  if (!sg::is_floating(y.dtype())) return all;
  const Tensors slopes =
      sg::grad(y, inputs, {.grad_outputs = {cotangent_for(y)}, .allow_unused = true});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    all.push_back(slopes[i].defined() ? slopes[i] : sg::zeros_like(inputs[i]));
  }
  return all;
}

void check_close(const Tensors& got, const Tensors& expected, double tolerance) {
  CHECK(got.size() == expected.size());
  for (std::size_t i = 0; i < std::min(got.size(), expected.size()); ++i) {
    INFO("the value, then the gradients: number " << i);
    CHECK(distance(got[i], expected[i]) <= tolerance);
  }
}

template <class Change>
Tensors leaves(const Tensors& inputs, Change change) {
  Tensors changed;
  for (const sg::Tensor& x : inputs) changed.push_back(change(x.detach()).requires_grad_());
  return changed;
}

/// The same values, with an offset, with gaps, and with the first dimension the fastest.
sg::Tensor strided(const sg::Tensor& x) {
  sg::Dims shape = x.transpose(0, -1).shape();
  shape.push_back(2);
  return sg::full(shape, NAN).select(-1, 1).transpose(0, -1).copy_(x);
}

/// The first index of the first dimension, repeated with a stride of 0.
sg::Tensor expanded(const sg::Tensor& x) {
  return x.dim() == 0 || x.numel() == 0 ? x : x.slice(0, 0, 1).expand(x.shape());
}

void check_third_order(const OpCase& op, const Tensors& inputs) {
  if (sg::is_floating(op(inputs).dtype())) CHECK_NOTHROW(sg::gradcheck(op, inputs, kThirdOrder));
}

/// Three nested gradients of losses that differ by rank, and then what `backward` leaves.
/// The losses are the mean of those of the given ranks.
Tensors nested_gradients(const OpCase& op, const Tensors& inputs, const std::vector<int>& ranks) {
  const auto loss_of = [&](const Tensors& terms) {
    sg::Tensor loss = sg::zeros({});
    for (const sg::Tensor& term : terms) {
      if (!term.defined()) continue;
      for (const int rank : ranks) {
        loss =
            loss + (sg::sin(term) * testing::seeded(term.shape(), 7 + rank)).sum() / ranks.size();
      }
    }
    return loss;
  };
  Tensors all;
  Tensors terms{op(inputs)};
  for (int order = 1; order <= 3; ++order) {
    terms = sg::grad(loss_of(terms), inputs, {.create_graph = true, .allow_unused = true});
    all.insert(all.end(), terms.begin(), terms.end());
  }
  loss_of({op(inputs), inputs[0]}).backward();
  for (const sg::Tensor& input : inputs) all.push_back(input.grad());
  return all;
}

/// Each case's inputs, each in a unit that is gathered for every use.
std::vector<Tensors> sharded_inputs() {
  std::vector<Tensors> all;
  std::vector<sg::Parameters::Entry> entries;
  for (const OpCase& op : testing::op_cases()) {
    for (const sg::Tensor& input : all.emplace_back(op.inputs())) {
      entries.emplace_back(std::to_string(entries.size()), input);
    }
  }
  sg::shard(sg::Parameters(entries), testing::world(),
            {.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0});
  return all;
}

}  // namespace

TEST_CASE("every op has PyTorch's values and first derivatives, dense and strided") {
  for (const OpCase& op : testing::op_cases()) {
    INFO(op.name());
    const Tensors expected = testing::fixture("ops.tsv", op.name());
    for (const Tensors& inputs : {op.inputs(), leaves(op.inputs(), strided)}) {
      const Tensors got = value_and_gradients(op, inputs);
      CHECK(got[0].dtype() == expected[0].dtype());
      check_close(got, expected, 1e-11);
    }
  }
}

TEST_CASE("every op matches finite differences to third order, dense and strided") {
  for (const OpCase& op : testing::op_cases()) {
    INFO(op.name());
    check_third_order(op, op.inputs());
    check_third_order(op, leaves(op.inputs(), strided));
  }
}

TEST_CASE("every op treats an expanded operand as its copy") {
  for (const OpCase& op : testing::op_cases()) {
    INFO(op.name());
    const Tensors views = leaves(op.inputs(), expanded);
    const Tensors copies = leaves(views, [](const sg::Tensor& x) { return x.clone(); });
    check_close(value_and_gradients(op, views), value_and_gradients(op, copies), 1e-12);
  }
}

TEST_CASE("every op in float32 and bfloat16 is close to float64 on the same inputs") {
  const sg::DType dtype = GENERATE(sg::DType::Float32, sg::DType::BFloat16);
  // 32 roundings of float32, and 16 of bfloat16.
  const double tolerance = dtype == sg::DType::Float32 ? 0x1p-19 : 0x1p-4;
  for (const OpCase& op : testing::op_cases()) {
    INFO(op.name() << " in " << to_string(dtype));
    const Tensors narrow = leaves(op.inputs(), [&](const sg::Tensor& x) { return x.to(dtype); });
    const Tensors got = value_and_gradients(op, narrow);
    const Tensors wide =
        leaves(narrow, [](const sg::Tensor& x) { return x.to(sg::DType::Float64); });
    const Tensors expected = value_and_gradients(op, wide);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const sg::Tensor scale = sg::clamp(sg::norm(expected[i].to(sg::DType::Float64), INFINITY), 1);
      CHECK(distance(got[i].to(sg::DType::Float64) / scale, expected[i] / scale) <= tolerance);
      if (i > 0) CHECK(got[i].dtype() == dtype);
    }
    // Against labels, the cross entropy of bfloat16 logits is float32.
    const bool labelled =
        op.name().starts_with("F.cross_entropy") && got[0].dtype() == sg::DType::Float32;
    if (sg::is_floating(expected[0].dtype()) && !labelled) CHECK(got[0].dtype() == dtype);
  }
}

TEST_CASE("every op refuses an undefined operand") {
  for (const OpCase& op : testing::op_cases()) {
    for (std::size_t i = 0; i < op.shapes.size(); ++i) {
      INFO(op.name() << ", operand " << i);
      Tensors inputs = op.inputs();
      inputs[i] = {};
      // An absent bias, weight or mask is no mistake, and then the op gives a result.
      if (i > 0 && unless_refused(op, inputs).defined()) continue;
      CHECK_ERROR(op(inputs), "undefined");
    }
  }
}

TEST_CASE("every op on any operand throws an Error, or else has gradients of the right shapes") {
  Tensors odd;
  for (const sg::Dims& shape : {sg::Dims(),
                                {0},
                                {1},
                                {5},
                                {2, 0},
                                {0, 0},
                                {1, 1},
                                {4, 7},
                                {3, 1, 2},
                                {2, 0, 0},
                                {1, 2, 0, 2},
                                {2, 0, 2, 2},
                                {1, 1, 1, 1, 1, 1, 2, 3}}) {
    odd.push_back(testing::seeded(shape, 3).requires_grad_());
  }
  for (const OpCase& op : testing::op_cases()) {
    for (std::size_t i = 0; i < op.shapes.size(); ++i) {
      const Tensors usual = op.inputs();
      Tensors operands = odd;
      for (const sg::DType dtype : {sg::DType::Bool, sg::DType::Int64, sg::DType::BFloat16}) {
        operands.push_back(usual[i].detach().to(dtype).requires_grad_(sg::is_floating(dtype)));
      }
      for (const sg::Tensor& operand : operands) {
        Tensors inputs = usual;
        inputs[i] = operand;
        const sg::Tensor y = unless_refused(op, inputs);
        if (!y.defined() || !y.requires_grad() || !operand.requires_grad()) continue;
        INFO(op.name() << ", with operand " << i << " as " << operand.shape());
        for (const bool recorded : {true, false}) {
          const sg::Tensor slope =
              sg::grad(y.sum(), {operand}, {.create_graph = recorded, .allow_unused = true})[0];
          if (slope.defined()) CHECK(slope.shape() == operand.shape());
        }
      }
    }
  }
}

TEST_CASE("every op on sharded operands matches finite differences to third order", "[ranks]") {
  const std::vector<Tensors> inputs = sharded_inputs();
  // The ranks share out the rows, so no two ever want the same unit.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OpCase& op = testing::op_cases()[i];
    const bool mine = static_cast<int>(i) % testing::world().size() == testing::world().rank();
    if (!mine && !op.meets) continue;
    INFO(op.name());
    CHECK(inputs[i][0].is_sharded());
    check_third_order(op, inputs[i]);
  }
  testing::world().barrier();
}

TEST_CASE("every op's sharded gradients are the mean over ranks to third order", "[ranks]") {
  const std::vector<Tensors> inputs = sharded_inputs();
  std::vector<int> ranks(testing::world().size());
  std::iota(ranks.begin(), ranks.end(), 0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OpCase& op = testing::op_cases()[i];
    INFO(op.name());
    check_close(nested_gradients(op, inputs[i], {testing::world().rank()}),
                nested_gradients(op, op.inputs(), ranks), 1e-9);
  }
}

TEST_CASE("the op table, for the fixture script", "[.][table]") {
  for (const OpCase& op : testing::op_cases()) {
    std::cout << testing::fixture_line(op.name(), op.inputs()) << '\n';
  }
}
