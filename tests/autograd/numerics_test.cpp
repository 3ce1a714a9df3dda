// Points at which a plausible implementation gives NaN or a wrong slope.

#include <cmath>
#include <numbers>

#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using testing::distance;
using testing::seeded;
using Values = std::vector<double>;
using Tensors = std::vector<Tensor>;

/// f(x), and then the gradient of the sum of the one before, up to the given order.
Tensors derivatives(const sg::TensorFunction& f, const Tensor& at, int order) {
  const Tensor x = at.detach().requires_grad_();
  Tensors all{f(x)};
  for (int i = 0; i < order; ++i) {
    const Tensor slope =
        sg::grad(all.back().sum(), {x}, {.create_graph = true, .allow_unused = true})[0];
    all.push_back(slope.defined() ? slope : sg::zeros_like(x));
  }
  return all;
}

Values derivatives_at(const sg::TensorFunction& f, double x, int order) {
  Values values;
  for (const Tensor& d : derivatives(f, sg::full({}, x), order)) values.push_back(d.item<double>());
  return values;
}

bool finite(const Tensor& x) { return sg::all(sg::isfinite(x)).item<bool>(); }
bool zero(const Tensor& x) { return !sg::any(x).item<bool>(); }

Tensor plain_gradient(const sg::TensorFunction& f, const Tensor& at) {
  const Tensor x = at.detach().requires_grad_();
  f(x).sum().backward();
  return x.grad();
}

}  // namespace

TEST_CASE("layer norm is right from the third derivative on") {
  const Tensor x = seeded({3, 5}, 1).requires_grad_();
  const Tensor weight = seeded(5, 2).requires_grad_();
  CHECK_NOTHROW(sg::gradcheck([](const Tensors& in) { return sg::layer_norm(in[0], 5, in[1]); },
                              {x, weight}, {.order = 4, .rtol = 1e-6}));
  const auto by_formula = [](const Tensor& t) {
    return (t - t.mean(-1, true)) /
           sg::sqrt(sg::var(t, -1, {.correction = 0, .keepdim = true}) + 1e-5);
  };
  // Each order's cotangent varies along the row, or else it would be zero by symmetry.
  Tensor got = sg::layer_norm(x, 5);
  Tensor expected = by_formula(x);
  for (int order = 1; order <= 5; ++order) {
    const sg::GradOptions options{.grad_outputs = {seeded({3, 5}, 10 + order)},
                                  .create_graph = true};
    got = sg::grad(got, {x}, options)[0];
    expected = sg::grad(expected, {x}, options)[0];
    CHECK(distance(got, expected) < 1e-9);
    CHECK(got.norm().item<double>() > 0.1);
  }
}

TEST_CASE("gelu's second derivative makes no temporaries") {
  const Tensor x = seeded(1000, 1).requires_grad_();
  for (const bool approximate : {false, true}) {
    const Tensor slope =
        sg::grad(sg::gelu(x, {approximate}).sum(), {x}, {.create_graph = true})[0].sum();
    CHECK(testing::rise_of([&] { sg::grad(slope, {x}); }) < 1100 * sizeof(double));
  }
}

TEST_CASE("a norm at 0 is 0, and so is every derivative") {
  const double p = GENERATE(1.0, 1.5, 2.0, 3.0, 4.0, INFINITY);
  for (const Tensor& d :
       derivatives([&](const Tensor& x) { return sg::norm(x, p); }, sg::zeros(3), 4)) {
    CHECK(zero(d));
  }
  // A row of zeros leaves the other rows as they would be alone.
  const auto rows = [&](const Tensor& x) { return sg::norm(x, p, -1); };
  const Tensor row = seeded({1, 3}, 1);
  const Tensor both = derivatives(rows, sg::pad(row, {0, 0, 1, 0}), 3).back();
  CHECK(zero(both[0]));
  CHECK(distance(both.slice(0, 1), derivatives(rows, row, 3).back()) < 1e-14);
}

TEST_CASE("a norm and its slopes are right wherever they fit, though its powers do not") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const int power = GENERATE(-120, -40, 40, 120) * (dtype == DType::Float64 ? 8 : 1);
  const double unit = std::ldexp(1.0, power);
  const Tensor x = sg::from_vector<double>({3, -4, 0, 0, 1, 1}, {3, 2});
  for (const double p : {0.5, 2.0, 2.5, 16.0, 100.0}) {
    for (const sg::Dims& dims : {sg::Dims(), sg::Dims{0}, sg::Dims{1}}) {
      CAPTURE(power, p, dims);
      const auto f = [&](const Tensor& t) { return sg::norm(t, p, dims); };
      const Tensors got = derivatives(f, (x * unit).to(dtype), 1);
      const Tensor expected = sg::pow(sg::pow(x.abs(), p).sum(dims), 1 / p);
      CHECK(distance(got[0].to(DType::Float64) / unit, expected) < 1e-6);
      CHECK(distance(got[1], plain_gradient(f, x)) < 1e-5);
    }
  }
  CHECK(sg::norm(sg::from_vector<double>({INFINITY, 1}).to(dtype), 3).item<double>() == INFINITY);
  CHECK(std::isnan(sg::norm(sg::from_vector<double>({NAN, 1}).to(dtype)).item<double>()));
}

TEST_CASE("a sum, a mean and a variance fit although a partial sum does not") {
  const Tensor large = sg::from_vector<float>({0x1p127F, 0x1p127F, -0x1p127F, 0}, {4, 1});
  for (const Tensor& x : {large, large.expand({4, 3})}) {
    CHECK(x.sum(0)[0].item<double>() == 0x1p127);
    CHECK(x.slice(0, 0, 2).mean(0)[0].item<double>() == 0x1p127);
  }
  CHECK(sg::full(1000, 0x1p1023).mean().item<double>() == 0x1p1023);
  const Tensor outlier = sg::pad(sg::from_vector<float>({1e20F}), {0, 999});
  CHECK(sg::var(outlier).item<double>() == Approx(1e37).epsilon(1e-5));
}

TEST_CASE("a normalisation does not depend on the scale of a row, nor layer norm on its offset") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const bool doubles = dtype == DType::Float64;
  const Tensor x = sg::from_vector<double>({1, -2, 0, 7, 4, 4, 4, 4, 4, 5}, {2, 5});
  const Tensor weight = seeded(5, 1).to(DType::Float32);
  const auto layer = [&](const Tensor& t) {
    return sg::layer_norm(t, 5, weight.to(t.dtype()), {}, 0);
  };
  const auto rms = [&](const Tensor& t) { return sg::rms_norm(t, 5, weight.to(t.dtype()), 0); };
  for (const int power : {-120, -70, 70, 120}) {
    const double unit = std::ldexp(1.0, doubles ? 8 * power : power);
    for (const sg::TensorFunction& f : std::vector<sg::TensorFunction>{layer, rms}) {
      const Tensors got = derivatives(f, (x * unit).to(dtype), 1);
      CHECK(distance(got[0], f(x)) < 1e-6);
      CHECK(distance(got[1].to(DType::Float64) * unit, plain_gradient(f, x)) < 1e-6);
    }
  }
  const Tensors got = derivatives(layer, (x + (doubles ? 1e15 : 1e7)).to(dtype), 1);
  CHECK(distance(got[0], layer(x)) < 1e-6);
  CHECK(distance(got[1], plain_gradient(layer, x)) < 1e-6);
  CHECK(zero(sg::layer_norm(sg::full(700, 1e6 + 0.1, {.dtype = dtype}), 700)));
}

TEST_CASE("a power that vanishes has derivatives that vanish, however large the exponent") {
  const DType dtype = GENERATE(DType::BFloat16, DType::Float32, DType::Float64);
  const double p = dtype == DType::Float64 ? 1e200 : 1e30;
  const Tensor x = sg::from_vector<double>({0, 0.5, -0.5}).to(dtype);
  const Tensor exponent = sg::full(3, p, {.dtype = dtype});
  for (const sg::Operand& y : {sg::Operand(p), sg::Operand(exponent)}) {
    for (const Tensor& d : derivatives([&](const Tensor& t) { return sg::pow(t, y); }, x, 4)) {
      CHECK(zero(d));
    }
  }
}

TEST_CASE("a power's slope has the right sign where its type cannot hold the exponent less 1") {
  const auto slope = [](DType dtype, const sg::Operand& y) {
    const Tensor x = sg::full(1, -1, {.dtype = dtype});
    return derivatives([&](const Tensor& t) { return sg::pow(t, y); }, x, 1)[1].item<double>();
  };
  CHECK(slope(DType::Float32, 0x1p30) == -0x1p30);
  CHECK(slope(DType::BFloat16, sg::full(1, 512, {.dtype = DType::BFloat16})) == -512);
}

TEST_CASE("slopes at NaN are PyTorch's") {
  const DType dtype = GENERATE(DType::BFloat16, DType::Float32, DType::Float64);
  const Tensor x = sg::full(1, NAN, {.dtype = dtype});
  const std::vector<std::pair<sg::TensorFunction, double>> slopes{
      {sg::relu, 1},
      {[](const Tensor& t) { return sg::leaky_relu(t, 0.25); }, 0.25},
      {[](const Tensor& t) { return sg::maximum(t, 0); }, 1},
      {[](const Tensor& t) { return sg::clamp(t, -1, 1); }, 0},
      {sg::abs, 0},
      {sg::sign, 0},
      {sg::tanh, NAN},
      {sg::sigmoid, NAN},
      {sg::silu, NAN},
      {sg::erf, NAN},
      {[](const Tensor& t) { return sg::softplus(t); }, NAN},
      {[](const Tensor& t) { return sg::gelu(t); }, NAN},
      {[](const Tensor& t) { return sg::gelu(t, {.approximate = true}); }, NAN},
      {[](const Tensor& t) { return sg::huber_loss(t, sg::zeros_like(t)); }, NAN},
      {[](const Tensor& t) { return t.amax(); }, NAN},
      {[](const Tensor& t) { return t.norm(); }, NAN}};
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    INFO("function " << i);
    const auto& [f, slope] = slopes[i];
    CHECK(distance(plain_gradient(f, x), sg::full(1, slope)) == 0);
    CHECK(distance(derivatives(f, x, 1)[1], sg::full(1, slope)) == 0);
  }
}

TEST_CASE("whole powers are exact at 0") {
  CHECK(derivatives_at([](const Tensor& x) { return sg::pow(x, 2); }, 0, 4) ==
        Values{0, 0, 2, 0, 0});
  CHECK(derivatives_at([](const Tensor& x) { return sg::pow(x, 3.0); }, 0, 4) ==
        Values{0, 0, 0, 6, 0});
  CHECK(derivatives_at([](const Tensor& x) { return sg::pow(x, 0); }, 0, 2) == Values{1, 0, 0});
  CHECK(derivatives_at([](const Tensor& x) { return sg::pow(x, sg::full({}, 2.0)); }, 0, 4) ==
        Values{0, 0, 2, 0, 0});
  CHECK(derivatives_at([](const Tensor& y) { return sg::pow(0, y); }, 2, 2) == Values{0, 0, 0});
}

TEST_CASE("slopes at ties are PyTorch's") {
  const auto slope = [](const sg::TensorFunction& f, double x) {
    return derivatives_at(f, x, 1)[1];
  };
  CHECK(slope(sg::relu, 0) == 0);
  CHECK(slope(sg::abs, 0) == 0);
  CHECK(slope([](const Tensor& x) { return sg::leaky_relu(x, 0.25); }, 0) == 0.25);
  CHECK(slope([](const Tensor& x) { return sg::clamp(x, -1, 1); }, 1) == 1);
  CHECK(slope([](const Tensor& x) { return sg::clamp(x, -1, 1); }, -1) == 1);
  CHECK(slope([](const Tensor& x) { return sg::maximum(x, 1); }, 1) == 0.5);
  CHECK(slope([](const Tensor& x) { return sg::minimum(sg::ones({}), x); }, 1) == 0.5);
  const Tensor ties = sg::from_vector<double>({3, 1, 3, 3, 1, 3});
  CHECK(plain_gradient([](const Tensor& x) { return x.amax(); }, ties).to_vector<double>() ==
        Values{0.25, 0, 0.25, 0.25, 0, 0.25});
  CHECK(plain_gradient([](const Tensor& x) { return x.amin(); }, ties).to_vector<double>() ==
        Values{0, 0.5, 0, 0, 0.5, 0});
  CHECK(ties.argmax().item<int>() == 0);
  CHECK(sg::topk(ties, 2).indices.to_vector<int>() == std::vector{0, 2});
}

TEST_CASE("binary cross entropy is smooth at a logit of 0, and exact far from it") {
  const auto loss = [](const Tensor& x) {
    return sg::binary_cross_entropy_with_logits(x, sg::ones({}));
  };
  const Values at_zero = derivatives_at(loss, 0, 4);
  CHECK(at_zero[0] == Approx(std::numbers::ln2).epsilon(1e-15));
  CHECK(Values(at_zero.begin() + 1, at_zero.end()) == Values{-0.5, 0.25, 0, -0.125});
  CHECK(derivatives_at(loss, 50, 0)[0] == Approx(std::exp(-50)).epsilon(1e-12));
  CHECK(derivatives_at(loss, -1000, 2) == Values{1000, -1, 0});
}

TEST_CASE("saturated activations are finite at every order") {
  const DType dtype = GENERATE(DType::Float64, DType::Float32, DType::BFloat16);
  const Tensor far =
      sg::from_vector<double>({-1e38, -1e10, -1000, -100, 100, 1000, 1e10, 1e38}).to(dtype);
  const std::vector<sg::TensorFunction> functions{
      [](const Tensor& x) { return sg::softplus(x); },
      sg::sigmoid,
      sg::tanh,
      sg::silu,
      [](const Tensor& x) { return sg::gelu(x); },
      [](const Tensor& x) { return sg::gelu(x, {.approximate = true}); }};
  for (const sg::TensorFunction& f : functions) {
    for (const Tensor& d : derivatives(f, far, 5)) CHECK(finite(d));
  }
  CHECK(distance(sg::softplus(far), sg::relu(far)) < 1e-40);
  CHECK(distance(derivatives(functions[0], far, 1)[1], far > 0) < 1e-40);
}

TEST_CASE("entries of -inf leave softmax and logsumexp finite at every order") {
  const Tensor hidden = sg::from_vector<bool>({false, true, false, true, true, true}, {2, 3});
  const Tensor x = sg::masked_fill(seeded({2, 3}, 1), hidden, -INFINITY);
  const Tensor weights = seeded({2, 3}, 2);
  const std::vector<sg::TensorFunction> functions{
      [&](const Tensor& t) { return sg::softmax(t, -1) * weights; },
      [&](const Tensor& t) { return sg::exp(sg::log_softmax(t, -1)) * weights; },
      [](const Tensor& t) {
        return sg::exp(sg::logsumexp(t, -1, true)).expand({2, 3});
      }};
  for (const sg::TensorFunction& f : functions) {
    for (const Tensor& d : derivatives(f, x, 4)) {
      CHECK(finite(d));
      CHECK(zero(d[1]));
    }
    CHECK(distance(plain_gradient(f, x), derivatives(f, x, 1)[1]) < 1e-15);
  }
  CHECK(sg::logsumexp(x, -1)[1].item<double>() == -INFINITY);
  CHECK(sg::logsumexp(sg::zeros(0)).item<double>() == -INFINITY);
  CHECK(sg::logsumexp(sg::full(2, 1e4)).item<double>() ==
        Approx(1e4 + std::numbers::ln2).epsilon(1e-15));
}

TEST_CASE("a class of -inf that has no probability costs nothing") {
  const Tensor logits = sg::from_vector<double>({1, -INFINITY, 2}, {1, 3});
  const Tensor label = sg::full(1, 2);
  const auto labelled = [&](const Tensor& x) { return sg::cross_entropy(x, label); };
  const auto soft = [&](const Tensor& x) {
    return sg::cross_entropy(x, sg::one_hot(label, 3).to(DType::Float64));
  };
  const Tensors expected = derivatives(labelled, logits, 3);
  const Tensors got = derivatives(soft, logits, 3);
  for (std::size_t i = 0; i < got.size(); ++i) {
    CHECK(finite(expected[i]));
    CHECK(distance(got[i], expected[i]) < 1e-15);
  }
}

TEST_CASE("a query that sees no key gives zeros at every order") {
  const Tensor visible = sg::from_vector<bool>({true, true, false, false}, {2, 2});
  const Tensor keys = seeded({2, 3}, 2);
  const auto f = [&](const Tensor& q) {
    return sg::scaled_dot_product_attention(q, keys, keys, {.attn_mask = visible});
  };
  for (const Tensor& d : derivatives(f, seeded({2, 3}, 1), 3)) {
    CHECK(finite(d));
    CHECK(zero(d[1]));
    CHECK(!zero(d[0]));
  }
}

TEST_CASE("cross entropy with every label ignored is 0, with no gradient") {
  const auto f = [](const Tensor& x) { return sg::cross_entropy(x, sg::full(2, -100)); };
  for (const Tensor& d : derivatives(f, seeded({2, 3}, 1), 3)) CHECK(zero(d));
  CHECK(zero(plain_gradient(f, seeded({2, 3}, 1))));
}

TEST_CASE("the gradient of cross entropy does not depend on an offset of the logits") {
  for (const double offset : {0.0, 1e6, -1e9}) {
    const Tensor logits =
        sg::full({1, 4}, offset, {.dtype = DType::Float32, .requires_grad = true});
    sg::cross_entropy(logits, sg::from_vector<int>({0})).backward();
    CHECK(distance(logits.grad()[0], sg::from_vector<float>({-3, 1, 1, 1}) / 4) < 1e-6);
  }
}

TEST_CASE("the gradient of attention does not depend on an offset of the scores") {
  const sg::TensorOptions single{.dtype = DType::Float32};
  for (const double offset : {0.0, 1e6, -1e9}) {
    const Tensor value = sg::ones({1, 1, 4, 1}, single).requires_grad_();
    sg::scaled_dot_product_attention(sg::ones({1, 1, 1, 1}, single),
                                     sg::full({1, 1, 4, 1}, offset, single), value)
        .backward();
    CHECK(distance(value.grad(), sg::full({1, 1, 4, 1}, 0.25, single)) < 1e-6);
  }
}

TEST_CASE("a force field's graph with no edges gives zero forces and zero gradients") {
  const sg::nn::Sequential mlp{sg::nn::Linear(1, 4), sg::nn::LayerNorm(4), sg::silu,
                               sg::nn::Linear(4, 1)};
  const Tensor atoms = (10 * sg::eye(3)).requires_grad_();
  const Tensor near = sg::norm(atoms.unsqueeze(0) - atoms.unsqueeze(1), 2, -1) < 2;
  const Tensor pairs = sg::nonzero(sg::triu(near, 1)).t();
  REQUIRE(pairs.shape() == sg::Dims{2, 0});
  const Tensor offsets =
      sg::index_select(atoms, 0, pairs[0]) - sg::index_select(atoms, 0, pairs[1]);
  const Tensor energies =
      sg::index_add(sg::zeros({3, 1}), 0, pairs[0], mlp(offsets.norm(2, -1, true)));
  const Tensor forces = sg::grad(energies.sum(), {atoms}, {.create_graph = true})[0];
  CHECK(distance(forces, sg::zeros({3, 3})) == 0);
  (sg::mse_loss(forces, atoms) + energies.sum()).backward();
  for (const auto& [name, weight] : mlp.parameters()) {
    CHECK(distance(weight.grad(), sg::zeros_like(weight)) == 0);
  }
}

TEST_CASE("a variance loses no digits to a large mean") {
  const Tensor x = sg::from_vector<float>({1e6F + 1, 1e6F + 2, 1e6F + 3});
  CHECK(sg::var(x).item<float>() == 1);
  // This mean lies between two float32 values.
  const Tensor close = sg::from_vector<float>({1e7F, 1e7F, 1e7F + 1});
  const auto f = [](const Tensor& t) { return sg::var(t); };
  CHECK(f(close).item<double>() == Approx(1.0 / 3).epsilon(1e-6));
  CHECK(distance(plain_gradient(f, close), sg::from_vector<double>({-1, -1, 2}) / 3) < 1e-6);
  CHECK(std::isnan(sg::var(sg::ones(1)).item<double>()));
}

TEST_CASE("products overflow only if a running product does") {
  const sg::Tensor path = sg::cat({sg::zeros(1), sg::full(4095, 1.5)}).requires_grad_();
  CHECK(sg::prod(path).item<double>() == 0);
  CHECK(testing::distance(sg::cumprod(path, 0), sg::zeros(4096)) == 0);
  CHECK(testing::distance(sg::grad(sg::prod(path), {path})[0].slice(0, 1), sg::zeros(4095)) == 0);
  const sg::Tensor swings = sg::from_vector<double>({0x1p-900, 0x1p900, 0x1p900, 0x1p-900});
  CHECK(sg::prod(swings).item<double>() == 1);
}

TEST_CASE("the norm of a set holds where its squares leave the range") {
  for (const auto& [dtype, scale] : {std::pair(sg::DType::Float64, 0x1p700),
                                     {sg::DType::Float64, 0x1p-700},
                                     {sg::DType::Float32, 0x1p100},
                                     {sg::DType::Float32, 0x1p-100}}) {
    const sg::Parameters p{{"a", sg::full(9, scale, {dtype})}, {"b", sg::full(16, scale, {dtype})}};
    p.requires_grad_();
    CHECK(p.norm().item<double>() == 5 * scale);
    CHECK(testing::distance(sg::grad(p.norm(), p)["a"], sg::full(9, 0.2)) < 1e-7);
  }
}
