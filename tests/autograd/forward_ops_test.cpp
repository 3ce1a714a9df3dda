// Every row of the op table in forward mode, against reverse mode, which ops_test.cpp checks.

#include <numeric>

#include "tests/autograd/support/op_table.h"
#include "tests/support/testing.h"

using namespace testing;
using sg::Tensor;

namespace {

using Scalar = std::function<Tensor(const Tensors&)>;

Tensors directions_for(const Tensors& inputs, std::uint64_t seed) {
  Tensors directions;
  for (const Tensor& x : inputs) directions.push_back(seeded(x.shape(), seed++));
  return directions;
}

/// A number that bends with every element of the op's result.
Scalar loss_of(const OpCase& op, const std::vector<int>& ranks = {0}) {
  return [&op, ranks](const Tensors& inputs) {
    sg::manual_seed(0);
    const Tensor y = sg::sin(op(inputs).to(sg::DType::Float64));
    Tensor loss = sg::sin(inputs[0]).sum();
    for (const int rank : ranks) {
      loss = loss + (y * seeded(y.shape(), 7 + rank)).sum() / ranks.size();
    }
    return loss;
  };
}

Tensors gradients(const Tensor& y, const Tensors& x, bool recorded) {
  Tensors all = sg::grad(y, x, {.create_graph = recorded, .allow_unused = true});
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!all[i].defined()) all[i] = sg::zeros_like(x[i]);
  }
  return all;
}

Tensor dot(const Tensors& a, const Tensors& b) {
  Tensor sum = sg::zeros({});
  for (std::size_t i = 0; i < a.size(); ++i) sum = sum + (a[i] * b[i]).sum();
  return sum;
}

void check_all_close(const char* what, const Tensors& got, const Tensors& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO(what << ", input " << i);
    CHECK(distance(got[i], expected[i]) <= 1e-9);
  }
}

/// Forward over reverse and reverse over forward for f at x, against H v for the reference.
void check_second_order(const Scalar& f, const Tensors& x, const Tensors& v,
                        const Scalar& reference, const Tensors& plain) {
  const Tensors bent = gradients(dot(gradients(reference(plain), plain, true), v), plain, false);
  const auto slopes = [&](const Tensors& at) { return gradients(f(at), at, false); };
  check_all_close("forward over reverse", sg::jvp(slopes, x, v).second, bent);
  check_all_close("reverse over forward",
                  gradients(sg::jvp(f, x, v, {.create_graph = true}).second, x, false), bent);
}

}  // namespace

TEST_CASE("every op's tangent is that of reverse mode, for each input and with no graph") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name());
    const Tensors x = op.inputs();
    const Scalar f = loss_of(op);
    const Tensors slopes = gradients(f(x), x, false);
    const Tensors v = directions_for(x, 20);
    CHECK(distance(sg::jvp(f, x, v).second, dot(slopes, v)) <= 1e-11);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const sg::NoGrad unrecorded;
      Tensors one(x.size());
      one[i] = v[i];
      CHECK(distance(sg::jvp(f, x, one).second, (slopes[i] * v[i]).sum()) <= 1e-11);
    }
  }
}

TEST_CASE(
    "every op agrees in forward over reverse, reverse over forward and forward over forward") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name());
    const Tensors x = op.inputs();
    const Scalar f = loss_of(op);
    const Tensors v = directions_for(x, 20);
    check_second_order(f, x, v, f, x);
    const Tensors w = directions_for(x, 30);
    const auto along_v = [&](const Tensors& at) { return sg::jvp(f, at, v).second; };
    const Tensor expected = dot(gradients(dot(gradients(f(x), x, true), v), x, false), w);
    CHECK(distance(sg::jvp(along_v, x, w).second, expected) <= 1e-9);
  }
}

TEST_CASE("every op's tangent has its result's shape and type", "[cpu]") {
  const sg::DType dtype = GENERATE(sg::DType::Float32, sg::DType::BFloat16);
  for (const OpCase& op : op_cases()) {
    INFO(op.name() << " in " << to_string(dtype));
    Tensors x = op.inputs();
    for (Tensor& input : x) input = input.detach().to(dtype);
    if (!sg::is_floating(op(x).dtype())) continue;
    const auto [y, tangent] = sg::jvp(op, x, directions_for(x, 20));
    CHECK(tangent.dtype() == y.dtype());
    CHECK(tangent.shape() == y.shape());
  }
}

TEST_CASE("every op's Laplacian and its gradient are those of reverse mode", "[cpu][long]") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name());
    const Tensors x = op.inputs();
    // The inputs move in a plane.
    const Tensors v = directions_for(x, 20);
    const Tensors w = directions_for(x, 30);
    const auto f = [&](const Tensor& point) {
      Tensors moved;
      for (std::size_t i = 0; i < x.size(); ++i) {
        moved.push_back(x[i] + point[0][0] * v[i] + sg::sin(point[0][1]) * w[i]);
      }
      return loss_of(op)(moved).unsqueeze(0);
    };
    const Tensor origin = sg::zeros({1, 2}).requires_grad_();
    const sg::Laplacian got = sg::laplacian(f, origin);
    const Tensor slope = gradients(f(origin), {origin}, true)[0];
    Tensor expected = sg::zeros(1);
    for (const int k : {0, 1}) {
      expected = expected + gradients(slope[0][k], {origin}, true)[0][0][k];
    }
    CHECK(distance(got.gradient, slope) <= 1e-9);
    CHECK(distance(got.laplacian, expected) <= 1e-9);
    check_all_close("its gradient", gradients(got.laplacian, x, false),
                    gradients(expected, x, false));
  }
}

TEST_CASE("every op on sharded operands and tangents agrees in the forward modes", "[ranks]") {
  std::vector<Tensors> inputs;
  std::vector<Tensors> directions;
  sg::Parameters all;
  for (const OpCase& op : op_cases()) {
    inputs.push_back(op.inputs());
    directions.push_back(directions_for(inputs.back(), 20));
    for (const Tensors& tensors : {inputs.back(), directions.back()}) {
      for (const Tensor& tensor : tensors) all.add(std::to_string(all.size()), tensor);
    }
  }
  sg::shard(all, world(), {.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0});
  std::vector<int> ranks(world().size());
  std::iota(ranks.begin(), ranks.end(), 0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OpCase& op = op_cases()[i];
    INFO(op.name());
    const Scalar own = loss_of(op, {world().rank()});
    const Tensors plain = op.inputs();
    CHECK(distance(sg::jvp(own, inputs[i], directions[i]).second,
                   dot(gradients(own(plain), plain, false), directions[i])) <= 1e-11);
    check_second_order(own, inputs[i], directions[i], loss_of(op, ranks), plain);
  }
}
