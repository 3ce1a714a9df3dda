// Rounding, angles, rearranging and overwriting, at the values where they are easily wrong.

#include <cmath>
#include <numbers>

#include "tests/support/testing.h"

namespace {

using sg::Tensor;
using sg::zeros;
using testing::distance;
using Values = std::vector<double>;

Tensor reals(const Values& values) { return sg::from_vector(values); }
Tensor ints(const std::vector<std::int64_t>& values) { return sg::from_vector(values); }
Values read(const Tensor& x) { return x.to_vector<double>(); }

Tensor slope(const sg::TensorFunction& f, const Values& values) {
  const Tensor x = reals(values).requires_grad_();
  return sg::grad(f(x).sum(), {x})[0];
}

}  // namespace

TEST_CASE("rounding goes to the even number, and a remainder has the divisor's sign") {
  CHECK(read(sg::round(reals({0.5, 1.5, 2.5, -2.5, 1e300}))) == Values{0, 2, 2, -2, 1e300});
  CHECK(read(sg::round(reals({1e300}), {.decimals = 100})) == Values{1e300});
  CHECK(sg::round(sg::from_vector<float>({0.35F}), {.decimals = 1}).item<float>() == 0.4F);
  CHECK(sg::floor(ints({INT64_MAX})).item<std::int64_t>() == INT64_MAX);
  CHECK(read(sg::remainder(ints({7, -7, 7, INT64_MIN}), ints({3, 3, -3, -1}))) ==
        Values{1, 2, -2, 0});
  CHECK(std::isnan(sg::remainder(reals({1}), 0).item<double>()));
  CHECK_ERROR(sg::remainder(ints({1}), 0), "an integer cannot be divided by 0");
  CHECK(sg::argmin(ints({0, INT64_MIN, INT64_MAX})).item<std::int64_t>() == 1);
}

TEST_CASE("angles and logarithms stay finite where their limits are") {
  CHECK(read(sg::atan2(reals({0, 0, 1}), reals({0, -1, 0}))) ==
        Values{0, std::numbers::pi, std::numbers::pi / 2});
  CHECK(read(slope([](const Tensor& x) { return sg::atan2(x, x); }, {0})) == Values{0});
  CHECK(read(slope(sg::atan, {INFINITY, 0})) == Values{0, 1});
  const Tensor ends = reals({-INFINITY, INFINITY, 1000});
  CHECK(distance(sg::logaddexp(ends, ends), ends + std::numbers::ln2) == 0);
  CHECK(read(sg::logsigmoid(reals({-1000, 1000}))) == Values{-1000, 0});
  CHECK(read(slope([](const Tensor& x) { return sg::elu(x); }, {1000, -1000})) == Values{1, 0});
  CHECK(read(slope([](const Tensor& x) { return sg::std(x); }, {3, 3})) == Values{0, 0});
  CHECK(read(sg::kl_div(reals({-INFINITY, 0}), reals({0, 1}))) == Values{0});
}

TEST_CASE("a number keeps its digits beside a float64 tensor, whatever the default type") {
  sg::set_default_dtype(sg::DType::Float32);
  const Tensor y = sg::zeros(1, {.dtype = sg::DType::Float64, .requires_grad = true});
  CHECK(std::abs(sg::grad(sg::atan2(y, 0.1), {y})[0].item<double>() - 10) < 1e-14);
}

TEST_CASE("a product's derivatives are exact at zeros") {
  CHECK(read(slope([](const Tensor& x) { return x.prod(); }, {2, 0, 3})) == Values{0, 6, 0});
  CHECK(read(slope([](const Tensor& x) { return sg::cumprod(x, 0); }, {2, 0, 3, 0})) ==
        Values{1, 8, 0, 0});
  const auto both = [](const std::vector<Tensor>& x) { return sg::cumprod(x[0], 0) + x[0].prod(); };
  CHECK_NOTHROW(sg::gradcheck(both, {reals({2, 0, 3, 0, 0}).requires_grad_()}, {.order = 3}));
}

TEST_CASE("of several values for one place the last wins, and alone has a gradient") {
  const auto scattered = [](const Tensor& v) {
    return sg::scatter(zeros(3), 0, ints({1, 0, 1}), v);
  };
  const auto put = [](const Tensor& v) { return sg::index_put(zeros(3), {ints({1, 0, -2})}, v); };
  for (const sg::TensorFunction& f : {sg::TensorFunction(scattered), sg::TensorFunction(put)}) {
    CHECK(read(f(reals({NAN, 6, 7}))) == Values{6, 7, 0});
    CHECK(read(slope(f, {5, 6, 7})) == Values{0, 1, 1});
  }
}

TEST_CASE("a rearranged tensor is a copy, even if nothing moves") {
  const Tensor x = sg::ones(1);
  for (const Tensor& y :
       {x.flip(0), x.roll(1), x.roll(1, 0), x.repeat(1), sg::repeat_interleave(x, 1), x.prod(),
        sg::cumprod(x, 0), sg::circular_pad(x, {0, 0})}) {
    y.zero_();
    CHECK(x.item<double>() == 1);
  }
}

TEST_CASE("bad rearrangements and overwrites") {
  const Tensor x = zeros({2, 3});
  CHECK_ERROR(sg::roll(x, {1, 2}, 0), "the shifts [1, 2] are not one for each");
  CHECK_ERROR(sg::repeat(x, 2), "are fewer than the dimensions");
  CHECK_ERROR(sg::repeat(x, {INT64_MAX, 1}), "repeat: ");
  CHECK_ERROR(sg::repeat_interleave(x, ints({1, -1}), 0), "repeated -1 times");
  CHECK_ERROR(sg::repeat_interleave(x, ints({INT64_MAX, INT64_MAX}), 0), "too many elements");
  CHECK_ERROR(sg::repeat_interleave(x, 1.5), "repeats are int64");
  CHECK_ERROR(sg::diagonal(x, 0, 1, -1), "the same dimension");
  CHECK_ERROR(sg::diag(zeros(2), INT64_MIN), "diag: ");
  CHECK_ERROR(sg::cross(x, x, 0), "a size of 3 in dimension 0");
  CHECK_ERROR(sg::max(zeros({2, 0}), 1), "no elements to choose from");
  CHECK_ERROR(sg::scatter(x, 1, ints({3}).unsqueeze(0), 1),
              "index 3 is out of range for a size of 3");
  CHECK_ERROR(sg::index_put(x, {ints({-3})}, 1), "index -3 is out of range for a size of 2");
  CHECK_ERROR(sg::index_put(x, {ints({0})}, zeros(2)),
              "values of [2] do not broadcast to the [1, 3]");
  CHECK_ERROR(sg::index_put(x, {zeros(3) > 0}, 1), "a mask of [3] does not fit");
  CHECK_ERROR(sg::masked_select(x, x), "the mask is float64");
  CHECK_ERROR(read(sg::nll_loss(x, ints({0, 3}))), "out of range");
}

TEST_CASE("slopes and curvatures where an operand is NaN, infinite or 0") {
  CHECK(read(slope([](const Tensor& x) { return sg::elu(x); }, {NAN})) == Values{1});
  const auto mixed = [](const Tensor& y, const Tensor& first, const Tensor& second) {
    return read(sg::grad(sg::grad(y.sum(), {first}, {.create_graph = true})[0].sum(), {second})[0]);
  };
  const Tensor divisor = reals({1, 0}).requires_grad_();
  CHECK(mixed(sg::remainder(reals({INFINITY, 1}), divisor), divisor, divisor) == Values{0, 0});
  const Tensor input = reals({-1}).requires_grad_(), target = reals({0}).requires_grad_();
  CHECK(mixed(sg::kl_div(input, target), input, target) == Values{-1});

  const auto binary = [](const Tensor& p) {
    return sg::binary_cross_entropy(p, reals({1, 0}), {sg::Reduction::None});
  };
  CHECK(read(binary(reals({0, 1}))) == Values{100, 100});
  CHECK(read(slope(binary, {0, 1})) == Values{-1e12, 1e12});
  CHECK_ERROR(binary(reals({0.5, 1.5})), "for logits, use binary_cross_entropy_with_logits");
  const auto gaussian = [](const Tensor& var) {
    return sg::gaussian_nll_loss(zeros(1), zeros(1), var, {.eps = 0.25});
  };
  CHECK(read(slope(gaussian, {0})) == Values{2});
  CHECK_ERROR(gaussian(reals({-1})), "cannot be negative");
}

TEST_CASE("medians, running sums and replacements, where some values are not finite") {
  CHECK(std::isnan(sg::median(reals({1, NAN, 2, 3})).item<double>()));
  CHECK(read(sg::median(reals({1, NAN, NAN, 3}), 0).indices) == Values{1});
  CHECK(read(slope([](const Tensor& x) { return sg::median(x); }, {1, 2, 2, 3})) ==
        Values{0, 0.5, 0.5, 0});
  CHECK(read(sg::logcumsumexp(reals({-INFINITY, -INFINITY, -1000, 1000, 0}), 0)) ==
        Values{-INFINITY, -INFINITY, -1000, 1000, 1000});
  CHECK(read(sg::atanh(reals({1, -1}))) == Values{INFINITY, -INFINITY});
  CHECK(read(sg::nan_to_num(reals({NAN, INFINITY, -INFINITY}).to(sg::DType::BFloat16))) ==
        Values{0, 0x1.fep127, -0x1.fep127});
  CHECK(std::isnan(sg::clamp(reals({1}), reals({NAN})).item<double>()));
}

TEST_CASE("a padding of the same size works in every mode, and needs a stride of 1") {
  const Tensor x = testing::seeded({1, 2, 5}, 1);
  const sg::nn::Conv1d layer(2, 1, 4,
                             {.padding = "same", .padding_mode = sg::nn::PaddingMode::Circular});
  CHECK(distance(layer(x), sg::conv1d(sg::circular_pad(x, {1, 2}), layer.weight, layer.bias)) == 0);
  CHECK_ERROR(sg::conv1d(x, layer.weight, {}, {.stride = 2, .padding = "same"}),
              "needs a stride of 1");
  CHECK_ERROR(sg::conv1d(x, layer.weight, {}, {.padding = "full"}), "not \"full\"");
}
