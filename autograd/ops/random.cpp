#include "shardgrad/autograd/ops/random.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor draw(const char* op, Recipe recipe, const Dims& shape, const RandomOptions& options) {
  const bool integers = recipe.kind == Recipe::Kind::Integer;
  const DType dtype = options.dtype.value_or(integers ? DType::Int64 : default_dtype());
  if (!integers && !is_floating(dtype)) fail("{}: {} is not a floating type", op, dtype);
  Array out = Array::empty(op, shape, dtype, options.device.value_or(default_device()));
  recipe.key = next_key(options.generator);
  generate(recipe, 0, out);
  if (recipe.kind == Recipe::Kind::Uniform && dtype == DType::BFloat16) {
    map<functors::Minimum>(op, out, {out, Scalar(1 - 0x1p-8)});  // rounding could reach 1
  }
  return wrap(std::move(out)).requires_grad_(options.requires_grad);
}

RandomOptions like(const Array& array, RandomOptions options) {
  options.dtype = options.dtype.value_or(array.dtype());
  options.device = options.device.value_or(array.device());
  return options;
}

void mask_into(const GradientSum& sum, const Tensor& x, const Recipe& recipe) {
  launch(
      "dropout",
      {reading(array_of("dropout", x)), reading(optional_array_of(sum.before)), writing(sum.after)},
      [&](const Launch& k) { k.backend.dropout(k.stream, recipe, x.numel(), k[0], k.total(1)); },
      Takes::AnyDType);
}

// The mask is made again from its key for the derivative, so nothing is saved.
Tensor record_masked(Array out, const Tensor& x, const Recipe& recipe) {
  return record(
      "dropout", std::move(out), {x}, {},
      [recipe](NodeContext& c) {
        GradientSum sum = c.open_sum(0);
        mask_into(sum, c.cotangent(), recipe);
        const Tensor term = record_masked(sum.after, c.cotangent(), recipe);
        c.close_sum(0, std::move(sum), term);
      },
      kElementwise);
}

}  // namespace

Tensor rand(const Dims& shape, const RandomOptions& options) {
  return draw("rand", {.kind = Recipe::Kind::Uniform, .b = 1}, shape, options);
}

Tensor randn(const Dims& shape, const RandomOptions& options) {
  return draw("randn", {.kind = Recipe::Kind::Normal, .b = 1}, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Dims& shape,
               const RandomOptions& options) {
  if (low >= high) fail("randint: no integer lies in [{}, {})", low, high);
  const std::uint64_t span = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return draw("randint", {.kind = Recipe::Kind::Integer, .low = low, .span = span}, shape, options);
}

Tensor rand_like(const Tensor& x, const RandomOptions& options) {
  const Array& array = array_of("rand_like", x);
  return rand(array.shape, like(array, options));
}

Tensor randn_like(const Tensor& x, const RandomOptions& options) {
  const Array& array = array_of("randn_like", x);
  return randn(array.shape, like(array, options));
}

Tensor dropout(const Tensor& x, double p, bool training) {
  const Array& array = floating_array_of("dropout", x);
  if (!(p >= 0 && p <= 1)) fail("dropout: the probability {} is not between 0 and 1", p);
  if (!training || p == 0) return x;
  const Recipe recipe = next_dropout(p);
  const Array out = Array::empty("dropout", array.shape, array.dtype(), array.device());
  mask_into({{}, out}, x, recipe);
  return record_masked(out, x, recipe);
}

}  // namespace shardgrad
