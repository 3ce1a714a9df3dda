#include "shardgrad/nn/init.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

using namespace detail;

namespace {

Tensor fill(const char* op, const Tensor& tensor, Recipe::Kind kind, double a, double b) {
  floating_array_of(op, tensor);
  if (!tensor.is_leaf()) fail("{}: the tensor has a graph; initialise the leaf behind it", op);
  const Recipe recipe{kind, kind == Recipe::Kind::Constant ? RandomKey{} : next_common_key(), a, b};
  initialise(op, tensor, recipe);
  return tensor;
}

/// How many inputs an output of the layer has, and how many outputs an input; at least 1.
struct Fans {
  Fans(const char* op, const Tensor& weight) {
    const Dims& shape = array_of(op, weight).shape;
    if (shape.size() < 2) {
      fail("{}: {} has no fans; it needs a weight of [out, in, ...]", op, shape);
    }
    const Axis axis = axis_of(shape, 1);
    in = std::max(1.0, static_cast<double>(axis.length * axis.inner));
    out = std::max(1.0, static_cast<double>(axis.outer * axis.inner));
  }

  double in, out;
};

Tensor centred(const char* op, const Tensor& weight, Recipe::Kind kind, double variance) {
  if (kind == Recipe::Kind::Normal) return fill(op, weight, kind, 0, std::sqrt(variance));
  return fill(op, weight, kind, -std::sqrt(3 * variance), std::sqrt(3 * variance));
}

Tensor xavier(const char* op, const Tensor& weight, Recipe::Kind kind, double gain) {
  if (!is_finite(gain)) fail("{}: the gain cannot be {}", op, gain);
  const Fans fans(op, weight);
  return centred(op, weight, kind, 2 * gain * gain / (fans.in + fans.out));
}

Tensor kaiming(const char* op, const Tensor& weight, Recipe::Kind kind,
               init::KaimingOptions options) {
  if (!is_finite(options.a)) fail("{}: the slope a cannot be {}", op, options.a);
  const Fans fans(op, weight);
  const double fan = options.mode == init::FanMode::FanIn ? fans.in : fans.out;
  return centred(op, weight, kind, 2 / ((1 + options.a * options.a) * fan));
}

}  // namespace

Tensor parameter(const Dims& shape, DType dtype) {
  const Tensor tensor = wrap(deferred(following({}), shape, dtype, default_device()));
  impl_of("parameter", tensor).parameter = true;
  return tensor.requires_grad_();
}

Tensor init::constant_(const Tensor& tensor, double value) {
  return fill("constant_", tensor, Recipe::Kind::Constant, value, 0);
}

Tensor init::uniform_(const Tensor& tensor, double low, double high) {
  if (!(low <= high)) fail("uniform_: nothing lies between {} and {}", low, high);
  return fill("uniform_", tensor, Recipe::Kind::Uniform, low, high);
}

Tensor init::normal_(const Tensor& tensor, double mean, double std) {
  if (!(std >= 0)) fail("normal_: the standard deviation is {}, and cannot be negative", std);
  return fill("normal_", tensor, Recipe::Kind::Normal, mean, std);
}

Tensor init::xavier_uniform_(const Tensor& weight, double gain) {
  return xavier("xavier_uniform_", weight, Recipe::Kind::Uniform, gain);
}

Tensor init::xavier_normal_(const Tensor& weight, double gain) {
  return xavier("xavier_normal_", weight, Recipe::Kind::Normal, gain);
}

Tensor init::kaiming_uniform_(const Tensor& weight, KaimingOptions options) {
  return kaiming("kaiming_uniform_", weight, Recipe::Kind::Uniform, options);
}

Tensor init::kaiming_normal_(const Tensor& weight, KaimingOptions options) {
  return kaiming("kaiming_normal_", weight, Recipe::Kind::Normal, options);
}

}  // namespace shardgrad::nn
