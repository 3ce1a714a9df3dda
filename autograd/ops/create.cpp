#include "shardgrad/autograd/ops/create.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor constant(const char* op, const Dims& shape, Scalar value, DType dtype, Device device,
                const TensorOptions& options) {
  Array array =
      Array::empty(op, shape, options.dtype.value_or(dtype), options.device.value_or(device));
  assign(array, value);
  return wrap(std::move(array)).requires_grad_(options.requires_grad);
}

Tensor constant_like(const char* op, const Tensor& x, Scalar value, const TensorOptions& options) {
  const Array& array = array_of(op, x);
  return constant(op, array.shape, value, array.dtype(), array.device(), options);
}

}  // namespace

Tensor detail::from_host(const void* values, std::size_t count, DType dtype, const Dims& shape,
                         const TensorOptions& options) {
  if (static_cast<std::size_t>(checked_count("from_vector", shape)) != count) {
    fail("from_vector: {} values do not fill the shape {}", count, shape);
  }
  const Array array =
      Array::empty("from_vector", shape, dtype, options.device.value_or(default_device()));
  upload(array, values);
  return wrap(densified(array, options.dtype.value_or(dtype)))
      .requires_grad_(options.requires_grad);
}

Tensor full(const Dims& shape, Scalar value, const TensorOptions& options) {
  const DType dtype = is_floating(value.dtype()) ? default_dtype() : value.dtype();
  return constant("full", shape, value, dtype, default_device(), options);
}

Tensor zeros(const Dims& shape, const TensorOptions& options) {
  return constant("zeros", shape, 0, default_dtype(), default_device(), options);
}

Tensor ones(const Dims& shape, const TensorOptions& options) {
  return constant("ones", shape, 1, default_dtype(), default_device(), options);
}

Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options) {
  return constant_like("full_like", x, value, options);
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  return constant_like("zeros_like", x, 0, options);
}

Tensor ones_like(const Tensor& x, const TensorOptions& options) {
  return constant_like("ones_like", x, 1, options);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool real =
      is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype());
  const long double steps =
      real ? (end.as<double>() - start.as<double>()) / step.as<double>()
           : (end.as<long double>() - start.as<long double>()) / step.as<long double>();
  if (step.as<double>() == 0 || !(steps >= 0 && steps < 0x1p62)) {
    fail("arange: steps of {} do not lead from {} to {}", step.as<double>(), start.as<double>(),
         end.as<double>());
  }
  const Dims shape = static_cast<std::int64_t>(std::ceil(steps));
  const Device device = options.device.value_or(default_device());
  const Array indices = Array::empty("arange", shape, DType::Int64, device);
  generate({.kind = Recipe::Kind::Index}, 0, indices);
  const DType dtype = options.dtype.value_or(real ? default_dtype() : DType::Int64);
  Array out = dtype == DType::Int64 ? indices : Array::empty("arange", shape, dtype, device);
  map<functors::AddScaled>("arange", out, {start, indices, step},
                           real ? DType::Float64 : DType::Int64);
  return wrap(std::move(out)).requires_grad_(options.requires_grad);
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
  const Device device = options.device.value_or(default_device());
  Array out = Array::empty("linspace", steps, options.dtype.value_or(default_dtype()), device);
  const Array shares = Array::empty("linspace", steps, DType::Float64, device);
  generate({.kind = Recipe::Kind::Index}, 0, shares);
  if (steps > 1) map<functors::Div>("linspace", shares, {shares, Scalar(steps - 1)});
  map<functors::Lerp>("linspace", out, {Scalar(start), Scalar(end), shares}, DType::Float64);
  return wrap(std::move(out)).requires_grad_(options.requires_grad);
}

Tensor eye(std::int64_t n, const TensorOptions& options) {
  Tensor matrix = constant("eye", {n, n}, 0, default_dtype(), default_device(), options);
  assign(array_of("eye", matrix).flat().sliced(0, 0, n, n + 1), Scalar(1));
  return matrix;
}

}  // namespace shardgrad
