// Attention on tensor cores against float64. The yardstick is the error of its formula in plain
// bfloat16 ops.

#include "tests/autograd/support/attention_formula.h"
#include "tests/cuda/gpu.h"

namespace {

using namespace testing;
using sg::DType;
using sg::Tensor;
using Tensors = std::vector<Tensor>;

Tensor drawn(const sg::Dims& shape, double deviation = 1, double mean = 0) {
  return (sg::randn(shape) * deviation + mean).to(DType::BFloat16);
}

/// q, k and v as a function of some leaves, which keeps their strides on every device.
using Layout = std::function<Tensors(const Tensors&)>;

/// The output, and then for each order the gradients of a fixed mix of the results before. From the
/// second on, they include that of the output's cotangent.
template <class Attend>
Tensors to_third_order(Attend attend, Tensors x, const Layout& layout, sg::AttentionOptions options,
                       DType dtype, sg::Device device) {
  for (Tensor& leaf : x) leaf = leaf.to(dtype).to(device).detach().requires_grad_();
  if (options.attn_mask.defined()) options.attn_mask = options.attn_mask.to(device);
  sg::manual_seed(1);
  const Tensors qkv = layout(x);
  Tensors all{attend(qkv[0], qkv[1], qkv[2], options)};
  Tensors last = all;
  for (int order = 1; order <= 3; ++order) {
    Tensors mix;
    for (const Tensor& term : last) mix.push_back(drawn(term.shape()).to(dtype).to(device));
    if (order == 1) mix[0].requires_grad_();
    last = sg::grad(last, x, {.grad_outputs = mix, .create_graph = order < 3});
    all.insert(all.end(), last.begin(), last.end());
    if (order == 1) x.push_back(mix[0]);
  }
  for (Tensor& result : all) result = result.detach().to(sg::Device::cpu()).to(DType::Float64);
  return all;
}

void check_errors(const Tensors& x, const sg::AttentionOptions& options,
                  const Layout& layout = std::identity()) {
  // A mask of numbers would make the plain ops wider.
  sg::AttentionOptions narrow = options;
  if (const Tensor& mask = options.attn_mask; mask.defined() && mask.dtype() != DType::Bool) {
    narrow.attn_mask = mask.to(DType::BFloat16);
  }
  const sg::Device cpu = sg::Device::cpu();
  const Tensors exact = to_third_order(attention_formula, x, layout, options, DType::Float64, cpu);
  const Tensors plain = to_third_order(attention_formula, x, layout, narrow, DType::BFloat16, cpu);
  const Tensors fused = to_third_order(sg::scaled_dot_product_attention, x, layout, options,
                                       DType::BFloat16, last_gpu());
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const auto size = [](const Tensor& t) { return t.norm().item<double>(); };
    INFO("result " << i << " of " << exact.size() << ", whose norm is " << size(exact[i]));
    CHECK(size(fused[i] - exact[i]) <= size(plain[i] - exact[i]));
  }
}

TEST_CASE("tensor cores err no more than plain ops, with every option", "[cublas]") {
  sg::manual_seed(0);
  const std::int64_t queries = 83;
  const std::int64_t keys = 71;
  const Tensors x{drawn({2, 2, queries, 24}), drawn({2, 1, keys, 24}), drawn({2, 1, keys, 24})};
  const Tensor padding = sg::arange(keys) < sg::from_vector<int>({69, 23}, {2, 1, 1, 1});
  const Tensor holes = (drawn({2, keys, queries}) > -0.5).transpose(1, 2);
  const Tensor bias = drawn({queries, keys});
  const std::vector<sg::AttentionOptions> all{
      {},
      {.is_causal = true, .scale = -0.3},
      {.sliding_window = 19},
      {.attn_mask = padding, .dropout_p = 0.1},
      {.attn_mask = bias},
      {.attn_mask = bias.to(DType::Float32), .is_causal = true},
      {.attn_mask = sg::where(padding, -INFINITY, 0.0).to(DType::Float64), .is_causal = true},
      {.attn_mask = holes, .dropout_p = 0.3, .is_causal = true, .sliding_window = 40}};
  for (int i = 0; sg::AttentionOptions options : all) {
    INFO("options " << i++);
    options.enable_gqa = true;
    check_errors(x, options);
  }
}

TEST_CASE("tensor cores err no more than plain ops, at any lengths and widths", "[cublas]") {
  const auto [queries, keys, width, value_width] =
      GENERATE(table<int, int, int, int>({{1, 200, 64, 64},
                                          {128, 128, 64, 64},
                                          {65, 17, 13, 7},
                                          {33, 130, 80, 128},
                                          {70, 70, 127, 40},
                                          {40, 40, 136, 136}}));
  CAPTURE(queries, keys, width);
  sg::manual_seed(0);
  check_errors(
      {drawn({1, 2, queries, width}), drawn({1, 2, keys, width}), drawn({1, 2, keys, value_width})},
      {.dropout_p = width % 2 * 0.2, .is_causal = queries == keys});
}

TEST_CASE("tensor cores err no more than plain ops, on parts of one tensor", "[cublas]") {
  const int skipped = GENERATE(0, 3);
  sg::manual_seed(0);
  check_errors({drawn({2, 37, skipped + 8 * 16})}, {.is_causal = true, .enable_gqa = true},
               [=](const Tensors& x) {
                 const Tensor heads = x[0].slice(2, skipped, INT64_MAX).reshape({2, 37, 8, 16});
                 return sg::split_with_sizes(heads.transpose(1, 2), {4, 2, 2}, 1);
               });
}

TEST_CASE("tensor cores err no more than plain ops, with large or shifted scores", "[cublas]") {
  // The deviation of q and k, their mean, and that of v.
  const auto [deviation, mean, value_mean] = GENERATE(table<double, double, double>(
      {{3, 0, 0}, {8, 0, 0}, {1, 3, 0}, {1, 30, 0}, {1, 0, 10}, {1, 10, 10}}));
  const double dropout = GENERATE(0.0, 0.1);
  CAPTURE(deviation, mean, value_mean, dropout);
  sg::manual_seed(0);
  const sg::Dims shape{1, 2, 90, 32};
  check_errors(
      {drawn(shape, deviation, mean), drawn(shape, deviation, mean), drawn(shape, 1, value_mean)},
      {.dropout_p = dropout, .is_causal = true});
}

TEST_CASE("on tensor cores, equal scores of any size give equal weights", "[cublas]") {
  const sg::TensorOptions narrow{.dtype = DType::BFloat16, .device = last_gpu()};
  const Tensor ones = sg::ones({1, 1, 128, 8}, narrow);
  const auto check = [&](double key, const sg::AttentionOptions& options) {
    const Tensor v = ones.clone().requires_grad_();
    const Tensor y = sg::scaled_dot_product_attention(ones, ones * key, v, options);
    CHECK(distance(y, ones) == 0);
    CHECK(distance(sg::grad(y, {v}, {.grad_outputs = {ones}})[0], ones) == 0);
  };
  for (const double key : {0.0, 1e6, -1e9, 1e30}) check(key, {});
  check(1, {.attn_mask = sg::full(128, -3.38e38, narrow)});
}

TEST_CASE("on tensor cores, a query that sees no key gives zeros at every order", "[cublas]") {
  sg::manual_seed(0);
  const sg::Dims shape{1, 1, 70, 16};
  const Tensors x{drawn(shape), drawn(shape), drawn(shape)};
  for (const sg::AttentionOptions& options :
       {sg::AttentionOptions{.attn_mask = sg::full(70, false)},
        {.attn_mask = sg::full(70, -INFINITY)},
        {.dropout_p = 1}}) {
    for (const Tensor& result : to_third_order(sg::scaled_dot_product_attention, x, std::identity(),
                                               options, DType::BFloat16, last_gpu())) {
      CHECK(result.norm().item<double>() == 0);
    }
  }
}

}  // namespace
