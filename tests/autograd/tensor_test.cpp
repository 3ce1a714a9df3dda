// What type a tensor gets, what a range holds, and how a tensor prints.

#include <cmath>

#include "tests/support/testing.h"

using sg::DType;
using sg::Tensor;
using Values = std::vector<double>;

TEST_CASE("types promote as in PyTorch") {
  sg::set_default_dtype(DType::Float32);
  const auto vector = [](DType dtype) { return sg::ones(2, {.dtype = dtype}); };
  const auto scalar = [](DType dtype) { return sg::ones({}, {.dtype = dtype}); };
  CHECK((vector(DType::Bool) + vector(DType::Int64)).dtype() == DType::Int64);
  CHECK((vector(DType::Int64) * vector(DType::BFloat16)).dtype() == DType::BFloat16);
  CHECK((vector(DType::BFloat16) - vector(DType::Float32)).dtype() == DType::Float32);
  CHECK((vector(DType::Float64) / vector(DType::Float32)).dtype() == DType::Float64);
  CHECK((vector(DType::BFloat16) * scalar(DType::Float64)).dtype() == DType::BFloat16);
  CHECK((vector(DType::Int64) * scalar(DType::Float64)).dtype() == DType::Float64);
  CHECK((scalar(DType::Float32) + scalar(DType::Float64)).dtype() == DType::Float64);
  CHECK((vector(DType::BFloat16) * 0.5).dtype() == DType::BFloat16);
  CHECK((vector(DType::Int64) * 0.5).dtype() == DType::Float32);
  CHECK((vector(DType::Bool) + 1).dtype() == DType::Int64);
  CHECK((vector(DType::Int64) / 2).to_vector<double>() == Values{0.5, 0.5});
  CHECK(sg::exp(vector(DType::Int64)).dtype() == DType::Float32);
  CHECK(sg::cat({vector(DType::Int64), vector(DType::Float64)}).dtype() == DType::Float64);
  CHECK((vector(DType::Bool) + vector(DType::Bool)).to_vector<int>() == std::vector{1, 1});

  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  CHECK((sg::full(1, large) + 2).item<std::int64_t>() == large + 2);
  CHECK(sg::cumsum(sg::full(2, large), 0)[1].item<std::int64_t>() == 2 * large);
  CHECK(sg::pad(sg::full(1, large), {1, 0}, large).amin().item<std::int64_t>() == large);

  const Tensor narrow = vector(DType::Float32).requires_grad_();
  (narrow * vector(DType::Float64)).sum().backward();
  CHECK(narrow.grad().dtype() == DType::Float32);
}

TEST_CASE("ranges have exact ends") {
  CHECK(sg::linspace(0.1, 0.7, 7)[-1].item<double>() == 0.7);
  CHECK(sg::linspace(3, 5, 1).to_vector<double>() == Values{3});
  CHECK(sg::linspace(3, 5, 0).numel() == 0);
  CHECK(sg::arange(5, 0, -2).to_vector<int>() == std::vector{5, 3, 1});
  CHECK(sg::eye(0).shape() == sg::Dims{0, 0});
}

TEST_CASE("tensors print readably") {
  const auto text = [](const Tensor& x) { return to_string(x.to(sg::Device::cpu())); };
  CHECK(text(sg::from_vector<double>({1.5, -2, 0.25, 10}, {2, 2}, {.requires_grad = true})) ==
        "tensor([[ 1.5000, -2.0000],\n"
        "        [ 0.2500, 10.0000]], dtype=float64, requires_grad)");
  CHECK(text(sg::arange(4).reshape({2, 1, 2})) ==
        "tensor([[[0, 1]],\n\n"
        "        [[2, 3]]], dtype=int64)");
  CHECK(text(sg::arange(2000)) ==
        "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int64)");
  CHECK(text(sg::arange(20)) ==
        "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,\n"
        "        18, 19], dtype=int64)");
  CHECK(text(sg::from_vector<float>({2, NAN, -INFINITY})) ==
        "tensor([  2.,  nan, -inf], dtype=float32)");
  CHECK(text(sg::full({}, 1e-7)) == "tensor(1.0000e-07, dtype=float64)");
  CHECK(text(sg::arange(2) > 0) == "tensor([false,  true], dtype=bool)");
  CHECK(text(sg::zeros({0, 3})) == "tensor([], shape=[0, 3], dtype=float64)");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
}
