// Modules and optimizers.

#include "expect.h"

namespace {

namespace nn = sg::nn;
namespace optim = sg::optim;

struct Model : nn::Module {
  Tensor gain = nn::init::constant_(nn::parameter(1), 2);
  Tensor shift = sg::ones(1);
  std::vector<nn::Linear> layers{nn::Linear(1, 1, nn::LinearOptions{.bias = false})};
  nn::Dropout dropout{0.5};

  void visit(nn::Visitor& v) override {
    v("gain", gain);
    v.buffer("shift", shift);
    v("layers", layers);
    v("dropout", dropout);
  }
  Tensor operator()(const Tensor& x) const { return gain * dropout(layers[0](x)) + shift; }
};

void use_own_module() {
  Model model;
  nn::init::constant_(model.layers[0].weight, 3);
  EXPECT(model.parameters().size() == 2 && model.parameters().contains("layers.0.weight"));
  EXPECT(model.buffers().contains("shift") && model.state_dict().size() == 3);
  model.eval();
  EXPECT(!model.dropout.is_training() && is(model(reals({1})), {7}));
  EXPECT(is(sg::with_parameters(model, {{"gain", reals({5})}})(reals({1})), {16}));
  EXPECT(is(nn::with_parameters(model, {{"gain", reals({0})}})(reals({1})), {1}));
  model.train();
  EXPECT(model.is_training());

  const Model copy = sg::clone(model);
  model.to(DType::Float32);
  model.to(sg::Device::cpu());
  EXPECT(copy.gain.dtype() == DType::Float64 && nn::clone(model).gain.dtype() == DType::Float32);

  EXPECT(is(nn::init::uniform_(nn::parameter(1000, DType::Float32), 2, 4).mean(), {3}, 0.1));
  EXPECT(is(nn::init::normal_(nn::parameter(1000), 5, 0.1).mean(), {5}, 0.02));
  const auto has_variance = [](const Tensor& weight, double variance) {
    return is(weight.square().mean() / variance, {1}, 0.1);
  };
  const Tensor wide = nn::parameter({50, 150});
  EXPECT(has_variance(nn::init::xavier_uniform_(wide), 0.01));
  EXPECT(has_variance(nn::init::xavier_normal_(wide, 2), 0.04));
  EXPECT(has_variance(nn::init::kaiming_uniform_(wide, {.mode = nn::init::FanMode::FanOut}), 0.04));
  const nn::init::KaimingOptions linear{.a = 1, .mode = nn::init::FanMode::FanIn};
  EXPECT(has_variance(nn::init::kaiming_normal_(wide, linear), 1.0 / 150));
}

void use_layers() {
  const Tensor x = counting({1, 2});
  const nn::Linear linear(2, 3);
  EXPECT(same(linear(x), sg::linear(x, linear.weight, linear.bias)));
  const nn::Embedding table(3, 2);
  EXPECT(same(table(ints({2}))[0], table.weight[2]));

  const nn::LayerNorm layer(
      2, nn::LayerNormOptions{.eps = 0, .elementwise_affine = true, .bias = false});
  EXPECT(is(layer(x), {-1, 1}) && is(layer.weight, {1, 1}) && !layer.bias.defined());
  const nn::RMSNorm rms(2, nn::RMSNormOptions{.eps = 0, .elementwise_affine = false});
  EXPECT(is(rms(reals({1, 7})), {0.2, 1.4}) && !rms.weight.defined());
  const nn::GroupNorm group(1, 2, nn::GroupNormOptions{.eps = 0, .affine = true});
  EXPECT(is(group(x), {-1, 1}) && is(group.weight, {1, 1}) && is(group.bias, {0, 0}));

  nn::Sequential chain{linear, sg::relu};
  chain.append([](const Tensor& in) { return -in; });
  EXPECT(chain.size() == 3 && same(chain(x), -linear(x).relu()));
  EXPECT(chain.at<nn::Linear>(0).bias.is_same(chain.parameters()["0.bias"]));
  EXPECT(same(nn::Sequential()(x), x) && same(nn::Sequential{sg::gelu}(x), sg::gelu(x)));
}

void use_image_layers() {
  const Tensor image = counting({2, 4, 4});
  const nn::Conv2d conv(
      2, 4, 2,
      nn::Conv2dOptions{.stride = 2, .padding = 1, .dilation = 3, .groups = 2, .bias = true});
  EXPECT(same(conv(image), sg::conv2d(image, conv.weight, conv.bias, {2, 1, 3, 2})));
  const nn::ConvTranspose2d back(2, 4, 2,
                                 nn::ConvTranspose2dOptions{.stride = 2,
                                                            .padding = 1,
                                                            .output_padding = 1,
                                                            .groups = 2,
                                                            .bias = false,
                                                            .dilation = 3});
  EXPECT(same(back(image), sg::conv_transpose2d(image, back.weight, back.bias, {2, 1, 1, 2, 3})));
  EXPECT(is(nn::AvgPool2d(4)(image), {8.5, 24.5}) && is(nn::MaxPool2d(4)(image), {16, 32}));
  EXPECT(nn::Upsample(2)(image).shape() == sg::Dims{2, 8, 8});
}

void use_attention() {
  const nn::MultiheadAttention heads(2, 2,
                                     nn::MultiheadAttentionOptions{.dropout = 0, .bias = true});
  const Tensor x = counting({1, 2, 2});
  // A query that sees only itself reads its own value.
  const Tensor own =
      heads.out_proj(sg::linear(x, heads.in_proj_weight, heads.in_proj_bias).slice(-1, 4));
  EXPECT(same(heads(x, x, x, nn::AttentionMasks{.attn_mask = sg::eye(2) == 0}), own));
  EXPECT(same(heads(x, {.is_causal = true})[0][0], own[0][0]));
  EXPECT(same(heads(x, {.key_padding_mask = counting({1, 2}) == 1})[0][1], own[0][1]));
}

/// A parameter of value 1 whose gradient is 2.
sg::Parameters sloped(const std::string& name) {
  const Tensor w = reals({1}).requires_grad_();
  (2 * w).backward();
  return {{name, w}};
}

}  // namespace

void use_modules() {
  use_own_module();
  use_layers();
  use_image_layers();
  use_attention();
}

void use_optimizers() {
  const sg::Parameters a = sloped("a");
  const sg::Parameters b = sloped("b");
  optim::SGD sgd(
      a, optim::SGDOptions{
             .lr = 0.1, .momentum = 0.5, .dampening = 0, .weight_decay = 1, .nesterov = true});
  sgd.add_param_group(
      b, optim::SGDGroupOptions{
             .lr = 1, .momentum = 0, .dampening = 0, .weight_decay = 0, .nesterov = false});
  optim::Optimizer& optimizer = sgd;
  optimizer.set_lr(1, 0.25);
  optimizer.step();
  EXPECT(is(a[0], {0.55}) && is(b[0], {0.5}) &&
         is(optimizer.state_dict()["a.momentum_buffer"], {3}));
  EXPECT(is(nn::clip_grad_norm_(a, 1), {2}) && is(a[0].grad(), {1}));
  optimizer.set_lr_factor(0.5);
  optimizer.zero_grad();
  EXPECT(optimizer.lr() == 0.05 && optimizer.lr(1) == 0.125 && !a[0].grad().defined());

  const optim::AdamOptions options{.lr = 0.1, .betas = {0.8, 0.9}, .eps = 1e-9, .weight_decay = 1};
  const sg::Parameters c = sloped("c");
  const sg::Parameters d = sloped("d");
  const sg::Parameters e = sloped("e");
  optim::Adam(c, options).step();
  optim::AdamW adamw(d, options);
  adamw.add_param_group(e, optim::AdamGroupOptions{
                               .lr = 0.1, .betas = {0.9, 0.99}, .eps = 1e-9, .weight_decay = 0.01});
  adamw.step();
  EXPECT(is(c[0], {0.9}) && is(d[0], {0.8}) && is(e[0], {0.899}));
  adamw.set_lr(0.25);
  EXPECT(adamw.lr(0) == 0.25 && adamw.lr(1) == 0.25);

  for (const optim::LineSearch search : {optim::LineSearch::None, optim::LineSearch::StrongWolfe}) {
    const sg::Parameters p = sloped("w");
    optim::LBFGS lbfgs(p, optim::LBFGSOptions{.lr = 1,
                                              .max_iter = 10,
                                              .max_eval = 20,
                                              .tolerance_grad = 1e-9,
                                              .tolerance_change = 1e-12,
                                              .history_size = 5,
                                              .line_search_fn = search});
    const Tensor first = lbfgs.step([&] {
      Tensor loss = (p[0] - 4).square().sum();
      loss.backward();
      return loss;
    });
    EXPECT(is(first, {9}) && is(p[0], {4}));
  }
}
