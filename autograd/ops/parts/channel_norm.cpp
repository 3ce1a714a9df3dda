// The derivatives of batch norm, in the letters of kernels/portable/batch_norm.h. The first two are
// kernels. A second one that is itself recorded is made of ordinary ops, which give all the rest.

#include "shardgrad/autograd/ops/parts/channel_norm.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/batch_norm.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

using ChannelDerivative = void (*)(const ChannelNorm&, NodeContext&);

std::array<Tensor, 3> record_channels(const ChannelNorm& norm, ChannelDerivative derivative,
                                      const std::array<Tensor, 3>& inputs,
                                      std::initializer_list<Keep> keep,
                                      std::initializer_list<Array> arrays) {
  std::array<Tensor, 3> results;
  std::transform(arrays.begin(), arrays.end(), results.begin(), wrap);
  // Its derivatives also give sums over the batch.
  const bool is_value = arrays.size() == 1;
  Footprint footprint = Footprint::leading(norm.of_batch || !is_value ? 0 : 1);
  footprint.weights = 0b110;
  record_many(kBatchNorm, inputs, std::span(results).first(arrays.size()), keep,
              std::bind_front(derivative, norm),
              {.footprint = footprint, .meets = static_cast<bool>(norm.peers)});
  return results;
}

Tensor over_ranks(const ChannelNorm& norm, const char* kind, const Tensor& own) {
  if (!norm.peers) return own;
  return sum_on_all(norm.peers, Meeting(kind).with("call", Digest().add(norm.call)), own);
}

void sum_channels(const ChannelNorm& norm, const char* kind, BatchNormPass& pass) {
  pass.sum();
  if (!norm.peers) return;
  const NoGrad unrecorded;
  pass.totals = array_of(kBatchNorm, over_ranks(norm, kind, wrap(pass.own_totals())));
}

/// The cotangent of the first result, or zeros like the input that has its shape.
Tensor first_cotangent(const NodeContext& c, std::size_t like) {
  if (c.cotangent().defined()) return c.cotangent();
  const Tensor model = c.saved(like);
  return wrap(filled(model.shape(), 0, model.dtype(), model.device()));
}

Array vector_gradient(const NodeContext& c, std::size_t input) {
  if (!c.needs(input)) return {};
  const Edge& edge = c.input(input);
  return Array::empty(kBatchNorm, edge.shape, widened(edge.dtype), edge.device);
}

BatchNormPass::Result arrays_of(const GradientSum& sum) {
  return {optional_array_of(sum.before), sum.after};
}

constexpr const char* kSecondMeeting = "second derivative of batch_norm";

/// Gives the gradients of x, g and the weight.
void second_by_kernel(const ChannelNorm& norm, NodeContext& c) {
  BatchNormPass pass{.order = 2,
                     .count = norm.count,
                     .eps = norm.eps,
                     .x = optional_array_of(c.saved(0)),
                     .g = array_of(kBatchNorm, c.saved(1)),
                     .a = array_of(kBatchNorm, first_cotangent(c, 1)),
                     .weight = optional_array_of(c.saved(2)),
                     .u = optional_array_of(c.cotangent(1)),
                     .bias = optional_array_of(c.cotangent(2)),
                     .statistics = array_of(kBatchNorm, c.saved(3))};
  if (norm.count > 0 || c.needs(2)) sum_channels(norm, kSecondMeeting, pass);
  GradientSum dx = c.open_sum(0);
  GradientSum dg = c.open_sum(1);
  const Array dweight = vector_gradient(c, 2);
  pass.finish({arrays_of(dx), arrays_of(dg)}, dweight);
  c.close_sum(0, std::move(dx));
  c.close_sum(1, std::move(dg));
  c.give(2, wrap(dweight));
}

/// The same in ordinary ops. Every rank takes the same means, whatever it needs itself.
void second_by_formula(const ChannelNorm& norm, NodeContext& c) {
  const Tensor cotangent = c.saved(1);
  const Axis axis = axis_of(cotangent.shape(), 1);
  const DType wide = widened(cotangent.dtype());
  const auto rows = [&](const Tensor& t) {
    return reshape(to(t, wide), {axis.outer, axis.length, axis.inner});
  };
  const auto column = [&](const Tensor& vector, double absent) {
    return vector.defined() ? unsqueeze(to(vector, wide), 1)
                            : wrap(filled({axis.length, 1}, absent, wide, cotangent.device()));
  };
  const auto mean = [&](const Tensor& t) {
    return over_ranks(norm, kSecondMeeting, sum(t, {0, 2}, true)) / norm.count;
  };

  // The kernel's statistics are constants. They only bring x to where no square overflows.
  const Tensor statistics = c.saved(3);
  const Tensor unit = column(statistics.select(1, 2), 0);
  const Tensor x =
      c.saved(0).defined() ? c.saved(0) : wrap(filled(cotangent.shape(), 0, wide, unit.device()));
  Tensor n =
      (rows(x) - column(statistics.select(1, 0), 0) - column(statistics.select(1, 1), 0)) * unit;
  Tensor scale = unit;
  if (norm.count > 0) {
    n = n - mean(n);
    const Tensor rest = rsqrt(mean(square(n)) + square(unit * std::sqrt(norm.eps)));
    n = n * rest;
    scale = unit * rest;
  }
  const auto project = [&](const Tensor& t) {
    if (norm.count == 0) return scale * t;
    const Tensor centred = t - mean(t);
    return scale * (centred - n * mean(t * n));
  };

  const Tensor g = rows(cotangent);
  const Tensor a = rows(first_cotangent(c, 1));
  const Tensor weight = column(c.saved(2), 1);
  const Tensor u = column(c.cotangent(1), 0);
  const Tensor pa = project(a);
  if (norm.peers || c.needs(0)) {
    Tensor dx = project(u * g);
    if (norm.count > 0) {
      const Tensor h = weight * g;
      Tensor bend = n * mean(h * pa);
      bend = bend + mean(h * n) * pa;
      const Tensor ph = project(h);
      dx = dx - scale * (bend + mean(a * n) * ph);
    }
    c.give(0, reshape(dx, cotangent.shape()));
  }
  c.give(1, [&] {
    return reshape(weight * pa + u * n + column(c.cotangent(2), 0), cotangent.shape());
  });
  c.give(2, [&] { return sum(g * pa, {0, 2}); });
}

void second_of_channels(const ChannelNorm& norm, NodeContext& c) {
  NodeContext::recording() ? second_by_formula(norm, c) : second_by_kernel(norm, c);
}

/// Gives the gradients of x, the weight and the bias.
void first_of_channels(const ChannelNorm& of_value, NodeContext& c) {
  ChannelNorm norm = of_value;
  const bool for_x = norm.peers || c.needs(0);
  const Tensor x = norm.peers || c.needs(1) || (for_x && norm.count > 0) ? c.saved(0) : Tensor();
  if (!x.defined()) norm.count = 0;
  const Tensor weight = for_x ? c.saved(1) : Tensor();
  const Tensor statistics = c.saved(2);
  const Tensor g = first_cotangent(c, 0);
  BatchNormPass pass{.order = 1,
                     .count = norm.count,
                     .eps = norm.eps,
                     .x = optional_array_of(x),
                     .g = array_of(kBatchNorm, g),
                     .weight = optional_array_of(weight),
                     .statistics = array_of(kBatchNorm, statistics)};
  if (x.defined() || c.needs(2)) sum_channels(norm, "backward through batch_norm", pass);
  GradientSum dx = c.open_sum(0);
  const Array dweight = vector_gradient(c, 1);
  const Array dbias = vector_gradient(c, 2);
  pass.finish({arrays_of(dx)}, dweight, dbias);

  const std::array terms = record_channels(norm, second_of_channels, {x, g, weight},
                                           {x, g, weight, statistics}, {dx.after, dweight, dbias});
  c.close_sum(0, std::move(dx), terms[0]);
  c.give(1, terms[1]);
  c.give(2, terms[2]);
}

}  // namespace

Tensor record_channel_norm(const ChannelNorm& norm, const Array& y, const Array& statistics,
                           const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const InputRange reads_x = norm.count > 0 ? InputRange{0, 1} : for_input(1);
  return record_channels(norm, first_of_channels, {x, weight, bias},
                         {{x, reads_x}, {weight, for_input(0)}, wrap(statistics)}, {y})[0];
}

}  // namespace shardgrad::detail
