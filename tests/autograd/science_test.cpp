// Transforms, graphs, grids and factorisations, at the sizes and values that the op table lacks.

#include <cmath>
#include <functional>
#include <numbers>

#include "tests/support/testing.h"

namespace {

using sg::Tensor;
using testing::distance;
using testing::seeded;
using Values = std::vector<double>;
namespace fft = sg::fft;
namespace linalg = sg::linalg;

Tensor leaf(const Values& values, const sg::Dims& shape = {}) {
  return sg::from_vector(values, shape.empty() ? values.size() : shape).requires_grad_();
}

Tensor slope(const Tensor& y, const Tensor& x) {
  return sg::grad(y.sum(), {x}, {.create_graph = true})[0];
}

Values read(const Tensor& x) { return x.to_vector<double>(); }

/// `fft` along dimension 1 of [outer, n, inner, 2], as a product with its matrix.
Tensor by_definition(const Tensor& x) {
  const std::int64_t n = x.size(1);
  const Tensor turns = sg::remainder(sg::outer(sg::arange(n), sg::arange(n)), n) *
                       (2 * std::numbers::pi / static_cast<double>(n));
  const Tensor c = turns.cos(), s = turns.sin(), a = x.select(-1, 0), b = x.select(-1, 1);
  return fft::complex(c.matmul(a) + s.matmul(b), c.matmul(b) - s.matmul(a));
}

}  // namespace

TEST_CASE(
    "transforms of any length and batch are those of the definition, and so are their slopes") {
  const std::int64_t n = GENERATE(1, 2, 7, 12, 64, 97, 258);
  const sg::Dims around =
      GENERATE(sg::Dims{1, 1}, sg::Dims{19, 1}, sg::Dims{2, 3}, sg::Dims{1, 37});
  const Tensor pairs = seeded({around[0], n, around[1], 2}, 1), real = pairs.select(-1, 0);
  const Tensor full = by_definition(pairs),
               half = by_definition(fft::complex(real)).slice(1, 0, n / 2 + 1);
  for (const sg::DType dtype : {sg::DType::Float64, sg::DType::Float32}) {
    CAPTURE(n, around, to_string(dtype));
    const auto check = [&](const Tensor& x, const Tensor& expected, const sg::TensorFunction& f) {
      const double tolerance = (dtype == sg::DType::Float64 ? 1e-13 : 3e-6) * std::sqrt(n);
      const Tensor input = x.to(dtype).detach().requires_grad_(), y = f(input);
      CHECK(distance(y.to(x.dtype()), expected) < tolerance);
      // ⟨g, F x⟩ = ⟨Fᵀ g, x⟩, for another x than that of the graph.
      const Tensor g = seeded(y.shape(), 2).to(dtype), other = seeded(x.shape(), 3);
      const Tensor gap = (g * f(other)).mean() - (slope(y * g, input) * other).sum() / y.numel();
      CHECK(gap.abs().item<double>() < tolerance / 16);
    };
    check(pairs, full, [](const Tensor& x) { return fft::fft(x, {.dim = 1}); });
    check(full, pairs, [](const Tensor& x) { return fft::ifft(x, {.dim = 1}); });
    check(real, half, [](const Tensor& x) { return fft::rfft(x, {.dim = 1}); });
    check(half, real, [=](const Tensor& x) { return fft::irfft(x, {n, 1}); });
  }
}

TEST_CASE("a spectral derivative of a long signal is exact", "[cpu]") {
  const std::int64_t n = GENERATE(4096, 4099, 6000, 1 << 16);
  const sg::DType dtype = GENERATE(sg::DType::Float64, sg::DType::Float32);
  const Tensor x = sg::arange(n) * (2 * std::numbers::pi / static_cast<double>(n));
  const Tensor k = fft::rfftfreq(n, 1 / static_cast<double>(n));
  const Tensor ik = fft::complex(sg::zeros_like(k), sg::where(k < 30, k, 0)).to(dtype);
  const Tensor got = fft::irfft(fft::multiply(fft::rfft(x.sin().exp().to(dtype)), ik), {.n = n});
  CHECK(distance(got.to(x.dtype()), x.cos() * x.sin().exp()) <
        (dtype == sg::DType::Float64 ? 1e-12 : 2e-5));
}

TEST_CASE("a signal that is not finite leaves the others of its batch alone") {
  const Tensor x = seeded({20, 8}, 1).to(sg::DType::Float32);
  const Tensor expected = fft::rfft(x).slice(0, 1);
  x[0][3].fill_(NAN);
  CHECK(distance(fft::rfft(x).slice(0, 1), expected) == 0);
}

TEST_CASE("many lengths follow each other, and an empty batch has an empty spectrum") {
  Tensor total = sg::zeros({});
  for (int n = 1; n <= 80; ++n) total = total + fft::rfft(sg::ones(n))[0][0];
  CHECK(std::abs(total.item<double>() - 80 * 81 / 2.0) < 1e-10);
  CHECK(fft::rfft(sg::zeros({0, 6})).shape() == sg::Dims{0, 4, 2});
}

TEST_CASE("a transform names what is wrong with its arguments") {
  CHECK_ERROR(fft::fft(sg::zeros({4, 3})), "fft::fft: [4, 3] is not complex");
  CHECK_ERROR(fft::rfft(sg::zeros(4), {.n = -1}), "cannot have -1 points");
  CHECK_ERROR(fft::irfft(sg::zeros({1, 2})), "cannot have 0 points");
  CHECK_ERROR(fft::rfft(sg::zeros(4), {.n = INT64_MAX}), "fft::rfft");
  CHECK_ERROR(fft::rfftn(sg::zeros({4, 4}), {{4}, {0, 1}}), "not one for each");
  CHECK_ERROR(fft::rfftn(sg::zeros({4, 4}), {.dim = {0, -2}}), "fft::rfftn");
  CHECK_ERROR(fft::fft(sg::zeros({4, 2}), {.dim = 1}), "fft::fft");
}

TEST_CASE("scattered ties share a gradient, a NaN wins, and a product is exact at zeros") {
  using sg::ScatterReduction;
  const Tensor index = sg::from_vector<std::int64_t>({0, 0, 0, 1, 1});
  const Tensor x = leaf({2, 5, 7}), source = leaf({2, 2, 1, NAN, 9});
  const Tensor largest = sg::scatter_reduce(x, 0, index, source, ScatterReduction::Max);
  CHECK(std::isnan(largest[1].item<double>()));
  CHECK(read(slope(3 * largest[0], source).slice(0, 0, 3)) == Values{1, 1, 0});
  const Tensor without = sg::scatter_reduce(x, 0, index, source, ScatterReduction::Max, false);
  CHECK(read(slope(without[0], source).slice(0, 0, 3)) == Values{0.5, 0.5, 0});

  const Tensor factors = leaf({0, 0, 3, 0, 4});
  const Tensor product = sg::scatter_reduce(x, 0, index, factors, ScatterReduction::Prod);
  CHECK(read(sg::grad(product.sum(), {factors}, {.retain_graph = true})[0]) ==
        Values{0, 0, 0, 20, 0});
  CHECK(read(slope(slope(product, factors), factors)) == Values{6, 6, 0, 5, 5});

  const Tensor counts =
      sg::scatter_reduce(sg::full(3, 9), 0, index, sg::arange(5), ScatterReduction::Min, false);
  CHECK(read(counts) == Values{0, 3, 9});
  const auto past_the_end = [&] {
    return read(sg::scatter_reduce(x, 0, index + 2, source, ScatterReduction::Min));
  };
  CHECK_ERROR(past_the_end(), "scatter_reduce: index 3 is out of range");
}

TEST_CASE("an infinite median or extreme gives its whole gradient to the elements that it is") {
  const Tensor x = leaf({-INFINITY, -INFINITY, 3});
  CHECK(read(slope(sg::median(x), x)) == Values{0.5, 0.5, 0});
  const Tensor nan = leaf({NAN, 1, 2});
  CHECK(read(slope(sg::median(nan), nan)) == Values{1, 0, 0});
  const Tensor index = sg::from_vector<std::int64_t>({0, 0, 1});
  const Tensor y = sg::scatter_reduce(sg::zeros(2), 0, index, x, sg::ScatterReduction::Max, false);
  CHECK(read(slope(y, x)) == Values{0.5, 0.5, 1});
}

TEST_CASE("arguments at the ends of their ranges give PyTorch's value or an error") {
  const Tensor x = sg::from_vector<float>({0, 2e-20F});
  CHECK(read(sg::take_along_dim(x, sg::full(1, -2), 0)) == Values{0});
  for (const double beta : {1e-30, 1e-50}) {
    const Tensor loss = sg::smooth_l1_loss(x, sg::zeros_like(x), {.beta = beta});
    CHECK(std::abs(loss.item<double>() / 1e-20 - 1) < 1e-6);
  }
  CHECK_THROWS_AS(sg::masked_fill(sg::arange(2), x > 0, sg::full({}, NAN)), sg::Error);
}

TEST_CASE("a Laplacian follows rows through ops that choose or total, and throws where they mix") {
  const Tensor x = seeded({4, 4}, 1);
  const std::vector<std::function<Tensor(const Tensor&, int)>> ops{
      [](const Tensor& y, int dim) { return sg::logcumsumexp(y, dim); },
      [](const Tensor& y, int dim) { return y * sg::median(y, dim, true).values; },
      [](const Tensor& y, int dim) { return y * sg::max(y, dim, true).values; },
      [](const Tensor& y, int dim) { return y * sg::topk(y, 1, dim).values; },
      [](const Tensor& y, int dim) { return y * sg::sort(y, dim).values; }};
  for (const auto& op : ops) {
    CHECK_ERROR(sg::laplacian([&](const Tensor& y) { return op(y, 0).sum(1); }, x), "mix");
    const auto f = [&](const Tensor& y) { return op(y, 1).sum(1); };
    const Tensor y = x.clone().requires_grad_();
    CHECK(distance(sg::laplacian(f, x).gradient, slope(f(y), y)) < 1e-12);
    const Tensor w = leaf({1, 2, 3, 4}), alone = slope(f(x.slice(0, 0, 1) * w), w);
    CHECK(distance(sg::per_sample_norms(f(x * w), {{"w", w}})[0], alone.norm()) < 1e-12);
  }
  const Tensor w = seeded({64, 4}, 2), labels = sg::arange(4);
  const auto fused = [&](const Tensor& y) {
    return sg::linear_cross_entropy(y, w, labels, {.reduction = sg::Reduction::None});
  };
  const auto plain = [&](const Tensor& y) {
    return sg::cross_entropy(sg::linear(y, w), labels, {.reduction = sg::Reduction::None});
  };
  CHECK(distance(sg::laplacian(fused, x).laplacian, sg::laplacian(plain, x).laplacian) < 1e-10);
}

TEST_CASE("indices that were expanded are not copied", "[cpu]") {
  const Tensor features = seeded({2, 4000, 32}, 1).requires_grad_();
  const Tensor index = sg::randint(0, 10, {2, 4000, 1}).expand(features.shape());
  const Tensor nodes = sg::zeros({2, 10, 32});
  Tensor sums;
  CHECK(testing::rise_of([&] { sums = sg::scatter_add(nodes, 1, index, features); }) <
        std::size_t(features.numel()));
  CHECK(distance(sums, sg::scatter_add(nodes, 1, index.contiguous(), features)) == 0);
}

TEST_CASE("a grid's points may lie on an edge, or nowhere") {
  const Tensor image = sg::from_vector<double>({1, 2}, {1, 1, 2});
  const Tensor grid = leaf({1, 1e300, -1e300, NAN}, {1, 4, 1});
  const Tensor border = sg::grid_sample(
      image, grid, {.padding_mode = sg::GridPadding::Border, .align_corners = true});
  CHECK(read(border.slice(2, 0, 3)) == Values{2, 2, 1});
  CHECK(std::isnan(read(border)[3]));
  CHECK(read(slope(border, grid).slice(1, 0, 3)) == Values{0, 0, 0});
  CHECK(read(sg::grid_sample(image, grid).slice(2, 0, 3)) == Values{1, 0, 0});
}

TEST_CASE("a determinant's slope is exact for a singular matrix, and its curvature throws") {
  const Tensor a = leaf({1, 2, 2, 4}, {2, 2});
  CHECK(distance(slope(linalg::det(a), a), leaf({4, -2, -2, 1}, {2, 2})) < 1e-14);
  CHECK_ERROR(slope(slope(linalg::det(a), a), a), "singular");
  const Tensor b = leaf({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  CHECK(distance(slope(linalg::det(b), b), leaf({-3, 6, -3, 6, -12, 6, -3, 6, -3}, {3, 3})) <
        1e-13);
  CHECK_ERROR(slope(slope(linalg::det(b), b), b), "singular");
  const Tensor sheared = leaf({1.1, 1e8, 0, 0.7}, {2, 2});
  CHECK_ERROR(slope(slope(linalg::det(sheared), sheared), sheared), "singular");
  CHECK(std::abs(linalg::det(sg::diag(leaf({1e200, 1e200, 1e-200, 1e-200}))).item<double>() - 1) <
        1e-14);
}

TEST_CASE("a decomposition is exact for values of very different sizes, and at any scale") {
  const double scale = GENERATE(1.0, 1e-200, 1e200);
  const Tensor values = sg::cat({sg::pow(0.1, sg::linspace(0, 14, 36)), sg::zeros(4)});
  const Tensor a =
      sg::matmul(linalg::qr(seeded({60, 40}, 1)).q * values, linalg::qr(seeded({40, 40}, 2)).q);
  const linalg::Svd parts = linalg::svd(a * scale);
  CHECK(distance(parts.s / scale, values) < 1e-14);
  CHECK(distance(parts.u.t().matmul(parts.u), sg::eye(60)) < 1e-13);
  CHECK(distance((parts.u.slice(1, 0, 40) * values).matmul(parts.vh), a) < 1e-14);
  const linalg::Qr factors = linalg::qr(a * scale);
  CHECK(distance(factors.q.matmul(factors.r) / scale, a) < 1e-14);
  CHECK_ERROR(linalg::svd(a * NAN), "not finite");
}

TEST_CASE("each matrix of a batch has its own exponential, however large the others are") {
  const Tensor angles = sg::from_vector<double>({1e-3, 50, 1e4});
  const Tensor turns = linalg::matrix_exp(angles.reshape({3, 1, 1}) *
                                          sg::from_vector<double>({0, -1, 1, 0}, {2, 2}));
  CHECK(distance(turns[0][1][0] / angles[0].sin(), sg::ones({})) < 1e-15);
  CHECK(distance(turns.select(1, 0).select(1, 0), angles.cos()) < 1e-11);
}
