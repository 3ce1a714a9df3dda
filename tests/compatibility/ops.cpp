// The ops, as free functions and as methods.

#include "expect.h"

namespace {

void use_arithmetic() {
  const Tensor x = reals({1, 4});
  EXPECT(is(x + 1, {2, 5}) && is(1 - x, {0, -3}) && is(x * x, {1, 16}) && is(x / 2, {0.5, 2}));
  EXPECT(is(-x, {-1, -4}) && is(sg::pow(2, x), {2, 16}) && is(x.pow(3), {1, 64}));
  EXPECT(is(sg::square(x), {1, 16}) && is(x.square(), {1, 16}));
  EXPECT(is(sg::sqrt(x), {1, 2}) && is(x.sqrt(), {1, 2}) && is(sg::rsqrt(x), {1, 0.5}));
  EXPECT(is(sg::abs(-x), {1, 4}) && is((-x).abs(), {1, 4}) && is(sg::sign(x - 2), {-1, 1}));

  const Tensor one = reals({1});
  EXPECT(is(sg::exp(one), {2.718282}) && is(one.exp(), {2.718282}));
  EXPECT(is(sg::log(x), {0, 1.386294}) && is(x.log(), {0, 1.386294}));
  EXPECT(is(sg::sin(one), {0.841471}) && is(one.sin(), {0.841471}));
  EXPECT(is(sg::cos(one), {0.540302}) && is(one.cos(), {0.540302}));
  EXPECT(is(sg::log1p(one), {0.693147}) && is(sg::erf(one), {0.842701}));
  EXPECT(is(sg::tanh(one), {0.761594}) && is(one.tanh(), {0.761594}));
  EXPECT(is(sg::sigmoid(one), {0.731059}) && is(one.sigmoid(), {0.731059}));
  EXPECT(is(sg::relu(x - 2), {0, 2}) && is((x - 2).relu(), {0, 2}));
  EXPECT(is(sg::leaky_relu(-one), {-0.01}) && is(sg::leaky_relu(-one, 0.2), {-0.2}));
  EXPECT(is(sg::softplus(one, 2), {1.063464}) && is(sg::silu(one), {0.731059}));
  EXPECT(is(sg::gelu(one), {0.841345}));
  EXPECT(is(sg::gelu(one, sg::GeluOptions{.approximate = true}), {0.841192}));
}

void use_comparisons() {
  const Tensor x = counting(3);
  EXPECT(is(x == 2, {0, 1, 0}) && is(x != 2, {1, 0, 1}) && is(x < 2, {1, 0, 0}));
  EXPECT(is(x <= 2, {1, 1, 0}) && is(x > 2, {0, 0, 1}) && is(x >= 2, {0, 1, 1}));
  EXPECT(is(sg::logical_and(x > 1, x < 3), {0, 1, 0}) && is(sg::logical_not(x > 1), {1, 0, 0}));
  EXPECT(is(sg::logical_or(x<2, x> 2), {1, 0, 1}));
  EXPECT(is(sg::logical_xor(x > 1, x < 3), {1, 0, 1}));
  const Tensor odd = reals({1, INFINITY, NAN});
  EXPECT(is(sg::isfinite(odd), {1, 0, 0}) && is(sg::isnan(odd), {0, 0, 1}));
  EXPECT(is(sg::where(x > 1, x, -1), {-1, 2, 3}));
  EXPECT(is(sg::masked_fill(x, x > 2, 9), {1, 2, 9}) && is(x.masked_fill(x > 2, 9), {1, 2, 9}));
  EXPECT(is(sg::maximum(x, 2), {2, 2, 3}) && is(sg::minimum(x, 2), {1, 2, 2}));
  EXPECT(is(sg::clamp(x, 1.5, 2.5), {1.5, 2, 2.5}) && is(x.clamp({}, 2), {1, 2, 2}));
}

void use_reductions() {
  const Tensor x = counting({2, 2});
  EXPECT(is(sg::sum(x), {10}) && same(x.sum(1, true), reals({3, 7}).unsqueeze(1)));
  EXPECT(is(sg::mean(x, {0, 1}), {2.5}) && is(x.mean(0), {2, 3}));
  EXPECT(is(sg::amax(x), {4}) && is(x.amax(1), {2, 4}));
  EXPECT(is(sg::amin(x), {1}) && is(x.amin(1), {1, 3}));
  EXPECT(is(sg::argmax(x), {3}) && is(x.argmax(0), {1, 1}));
  EXPECT(is(sg::norm(x[1]), {5}) && is(x.norm(1, -1), {3, 7}));
  EXPECT(is(sg::any(x > 3), {1}) && is((x > 3).any(1), {0, 1}));
  EXPECT(is(sg::all(x > 1), {0}) && is((x > 1).all(1), {0, 1}));
  EXPECT(is(sg::var(x[0]), {0.5}) && is(sg::cumsum(x, 1), {1, 3, 3, 7}));
  EXPECT(same(sg::var(x, 0, sg::VarOptions{.correction = 0, .keepdim = true}), sg::ones({1, 2})));

  const Tensor logits = reals({1, 3}).log();
  EXPECT(is(sg::logsumexp(logits).exp(), {4}));
  EXPECT(is(sg::softmax(logits, 0), {0.25, 0.75}) && is(logits.softmax(-1), {0.25, 0.75}));
  EXPECT(is(sg::log_softmax(logits, 0).exp(), {0.25, 0.75}));
  EXPECT(is(logits.log_softmax(0).exp(), {0.25, 0.75}));

  const Tensor mixed = reals({5, 0, 7});
  const sg::TopK top = sg::topk(mixed, 2);
  EXPECT(is(top.values, {7, 5}) && is(top.indices, {2, 0}));
  EXPECT(is(sg::topk(mixed, 1, 0, false).indices, {1}) && is(sg::nonzero(mixed), {0, 2}));
  EXPECT(is(sg::argsort(mixed), {1, 0, 2}) && is(sg::argsort(mixed, 0, true), {2, 0, 1}));
}

void use_views() {
  const Tensor x = counting({2, 3});
  const Tensor row = counting(3);
  EXPECT(same(sg::reshape(x, {3, -1}), counting({3, 2})) && same(x.reshape(6), counting(6)));
  EXPECT(same(sg::flatten(x), counting(6)) && same(x.flatten(0, 1), x.view(-1)));
  EXPECT(is(x.t(), {1, 4, 2, 5, 3, 6}));
  EXPECT(same(sg::permute(x, {1, 0}), x.t()) && same(x.permute({1, 0}), x.t()));
  EXPECT(same(sg::transpose(x, 0, 1), x.t()) && same(x.transpose(-1, 0), x.t()));
  EXPECT(is(sg::expand(row, {2, 3}), {1, 2, 3, 1, 2, 3}) && row.expand({4, -1}).size(0) == 4);
  EXPECT(same(sg::squeeze(sg::unsqueeze(x, 1)), x) && same(x.unsqueeze(0).squeeze(0), x));
  EXPECT(is(sg::slice(x, 1, 0, 3, 2), {1, 3, 4, 6}) && is(x.slice(1, -1), {3, 6}));
  EXPECT(is(sg::select(x, 1, 1), {2, 5}) && same(x.select(0, 0), row));
  EXPECT(is(sg::clone(row).zero_(), {0, 0, 0}) && is(row.clone().add_(row), {2, 4, 6}));
  EXPECT(same(sg::contiguous(x.t()).view(6), x.t().contiguous().flatten()));
  EXPECT(is(sg::to(row / 2, DType::Int64), {0, 1, 1}) && is(row.to(DType::Bool), {1, 1, 1}));
  EXPECT(same(sg::to(x, sg::Device::cpu()), x) && same(x.to(sg::Device::cpu()), x));

  EXPECT(same(sg::cat({row, row + 3}), counting(6)) && same(sg::stack({row, row + 3}, 1), x.t()));
  EXPECT(is(sg::split(row, 2)[1], {3}) && is(x.split(2, 1)[1], {3, 6}));
  EXPECT(is(sg::chunk(row, 2)[1], {3}) && is(x.chunk(3, 1)[1].index_select(0, ints({1})), {5}));
  EXPECT(is(sg::split_with_sizes(row, {1, 2})[1], {2, 3}));
  EXPECT(is(sg::pad(row, {1, -1}, 9), {9, 1, 2}));
  EXPECT(is(sg::tril(x), {1, 0, 0, 4, 5, 0}) && is(sg::triu(x, 1), {0, 2, 3, 0, 0, 6}));

  const Tensor index = ints({2, 0});
  EXPECT(is(sg::index_select(x, 1, index), {3, 1, 6, 4}));
  EXPECT(is(sg::index_add(row, 0, index, reals({10, 20})), {21, 2, 13}));
  EXPECT(is(sg::gather(x, 1, index.unsqueeze(1)), {3, 4}) && is(row.gather(0, index), {3, 1}));
  EXPECT(is(sg::scatter_add(row, 0, index, reals({10, 20})), {21, 2, 13}));
  EXPECT(is(sg::embedding(ints({1}), x), {4, 5, 6}));
  EXPECT(is(sg::one_hot(index, 3), {0, 0, 1, 1, 0, 0}));
}

void use_products() {
  const Tensor w = counting({2, 2});
  const Tensor x = counting({1, 2});
  EXPECT(is(sg::matmul(x, w), {7, 10}) && is(w.matmul(x[0]), {5, 11}));
  EXPECT(is(sg::linear(x, w, x[0]), {6, 13}) && is(sg::addmm(x[0], x, w), {8, 12}));

  const auto attend = [&](const sg::AttentionOptions& options) {
    return sg::scaled_dot_product_attention(w, w, w, options);
  };
  EXPECT(is(attend({.dropout_p = 0, .is_causal = true, .scale = 0}), {1, 2, 2, 3}));
  EXPECT(same(attend({.attn_mask = sg::eye(2) > 0}), w));

  EXPECT(is(sg::layer_norm(x, 2, x[0], x[0], 0), {0, 4}));
  EXPECT(is(sg::rms_norm(reals({1, 7}), 2, x[0], 0), {0.2, 2.8}));
  EXPECT(is(sg::group_norm(x, 1, x[0], x[0], 0), {0, 4}));
}

void use_images() {
  const Tensor image = counting({1, 2, 2});
  const Tensor kernel = sg::ones({1, 1, 2, 2});
  EXPECT(is(sg::conv2d(image, kernel, reals({5})), {15}));
  const sg::ConvOptions conv{.stride = 2, .padding = 1, .dilation = 1, .groups = 1};
  EXPECT(same(sg::conv2d(image, kernel, {}, conv), image));
  const sg::ConvTransposeOptions back{
      .stride = 2, .padding = 1, .output_padding = 0, .groups = 1, .dilation = 1};
  EXPECT(same(sg::conv_transpose2d(image, kernel, {}, back), image));
  EXPECT(same(sg::avg_pool2d(image, 2, sg::PoolOptions{.stride = 2, .padding = 1}), image / 4));
  EXPECT(is(sg::max_pool2d(image, 2), {4}));
  EXPECT(same(sg::max_pool2d(-image, 2, {.padding = 1}), -image));
  EXPECT(is(sg::upsample_nearest2d(image, {1, 2}), {1, 1, 2, 2, 3, 3, 4, 4}));
}

void use_losses() {
  using sg::Reduction;
  const Tensor x = reals({1, 3});
  const Tensor zeros = sg::zeros(2);
  EXPECT(is(sg::mse_loss(x, zeros), {5}));
  EXPECT(is(sg::l1_loss(x, zeros, sg::LossOptions{.reduction = Reduction::Sum}), {4}));
  const sg::HuberOptions huber{.reduction = Reduction::None, .delta = 2};
  EXPECT(is(sg::huber_loss(x, zeros, huber), {0.5, 4}));
  const sg::BinaryCrossEntropyOptions binary{.reduction = Reduction::Mean, .pos_weight = x};
  EXPECT(is(sg::binary_cross_entropy_with_logits(zeros, zeros + 1, binary).exp(), {4}));
  const sg::CrossEntropyOptions labels{.weight = reals({2, 3}),
                                       .ignore_index = 7,
                                       .reduction = Reduction::Mean,
                                       .label_smoothing = 0};
  EXPECT(is(sg::cross_entropy(sg::stack({x, x}).log(), ints({0, 7}), labels).exp(), {4}));
}

}  // namespace

void use_ops() {
  use_arithmetic();
  use_comparisons();
  use_reductions();
  use_views();
  use_products();
  use_images();
  use_losses();
}
