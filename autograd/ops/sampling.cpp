#include "shardgrad/autograd/ops/sampling.h"

#include <bit>
#include <cmath>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/sort.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The smallest and the largest value of a tensor that has some.
std::pair<double, double> range_of(const Tensor& x) {
  return {amin(x).item<double>(), amax(x).item<double>()};
}

/// Values in (0, 1): the middles of the steps that `rand` takes.
Tensor open_uniform(const Dims& shape, Device device, Generator* generator) {
  return rand(shape, {.dtype = DType::Float64, .device = device, .generator = generator}) + 0x1p-33;
}

/// For each target, how many of its row's ascending bounds it has reached, by bisection.
Tensor bounds_reached(const Tensor& bounds, const Tensor& targets) {
  const std::int64_t count = bounds.size(-1);
  Tensor reached = zeros_like(targets, {.dtype = DType::Int64});
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(count)); step > 0; step /= 2) {
    const Tensor further = minimum(reached + step, count);
    reached = where(gather(bounds, -1, further - 1) <= targets, further, reached);
  }
  return reached;
}

}  // namespace

Tensor randperm(std::int64_t n, const RandomOptions& options) {
  checked_count("randperm", n);
  const Tensor keys =
      randint(0, INT64_MAX, n, {.device = options.device, .generator = options.generator});
  return argsort(keys)
      .to(options.dtype.value_or(DType::Int64))
      .requires_grad_(options.requires_grad);
}

Tensor bernoulli(const Tensor& probabilities, Generator* generator) {
  floating_array_of("bernoulli", probabilities);
  const Tensor p = probabilities.detach();
  if (!logical_and(p >= 0, p <= 1).all().item<bool>()) {
    const auto [low, high] = range_of(p);
    fail("bernoulli: the probability {} is not between 0 and 1", low < 0 ? low : high);
  }
  const Tensor chance = rand_like(p, {.dtype = widened(p.dtype()), .generator = generator});
  return (chance < p).to(p.dtype());
}

Tensor multinomial(const Tensor& weights, std::int64_t num_samples,
                   const MultinomialOptions& options) {
  Dims shape = floating_array_of("multinomial", weights).shape;
  if (shape.empty() || shape.back() == 0) {
    fail("multinomial: weights of {} have no classes", shape);
  }
  shape.back() = num_samples;
  if (checked_count("multinomial", shape) == 0) {
    return zeros(shape, {.dtype = DType::Int64, .device = weights.device()});
  }
  const Tensor w = weights.detach().to(DType::Float64);
  if (const auto [low, high] = range_of(w); !(low >= 0 && is_finite(high))) {
    fail("multinomial: a weight is {}, and all must be finite and not negative",
         low < 0 ? low : high);
  }
  const auto possible = amin(sum(w > 0, -1)).item<std::int64_t>();
  if (possible < (options.replacement ? 1 : num_samples)) {
    fail("multinomial: a row has {} positive weights, too few to draw {}{}", possible, num_samples,
         possible > 0 ? "; set replacement?" : "");
  }

  if (options.replacement || num_samples == 1) {
    const Tensor bounds = cumsum(w / amax(w, -1, true), -1);
    const Tensor shares = open_uniform(shape, w.device(), options.generator);
    return bounds_reached(bounds, shares * bounds.slice(-1, -1));
  }
  // The order of log w plus Gumbel noise is that of drawing one class after another.
  const Tensor noise = -log(-log(open_uniform(w.shape(), w.device(), options.generator)));
  return topk(log(w) + noise, num_samples).indices;
}

}  // namespace shardgrad
