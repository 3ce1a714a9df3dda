#include "shardgrad/nn/init.h"

#include "shardgrad/autograd/keys.h"
#include "shardgrad/autograd/update.h"
#include "shardgrad/kernels/recipe.h"
#include "shardgrad/runtime/fail.h"

namespace shardgrad::nn {

using namespace detail;

namespace {

Tensor fill(const char* op, const Tensor& tensor, Recipe::Kind kind, double a, double b) {
  floating_array_of(op, tensor);
  if (!tensor.is_leaf()) fail("{}: the tensor has a graph; initialise the leaf behind it", op);
  const Recipe recipe{kind, kind == Recipe::Kind::Constant ? RandomKey{} : next_common_key(), a, b};
  initialise(op, {&tensor, 1}, {&recipe, 1});
  return tensor;
}

}  // namespace

Tensor parameter(const Dims& shape, DType dtype) {
  return wrap(deferred({}, shape, dtype, default_device())).requires_grad_();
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

}  // namespace shardgrad::nn
