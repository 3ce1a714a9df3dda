#include <cmath>
#include <sstream>

#include "tests/support/testing.h"

namespace {

namespace nn = sg::nn;
using sg::Tensor;
using testing::distance;
using testing::seeded;

std::string layout(const sg::Parameters& parameters) {
  std::string text;
  for (const auto& [name, tensor] : parameters) text += name + to_string(tensor.shape()) + " ";
  return text;
}

/// One of every layer, with a list, a tie and a buffer.
struct Everything : nn::Module {
  nn::Embedding embedding{5, 4};
  std::vector<nn::MultiheadAttention> attention{{4, 2}, {4, 1, {.bias = false}}};
  nn::Sequential images{nn::Conv2d(1, 4, 2, {.padding = 1}),
                        nn::GroupNorm(2, 4),
                        sg::silu,
                        nn::AvgPool2d(2),
                        nn::Upsample(2),
                        nn::ConvTranspose2d(4, 2, {1, 2}, {.groups = 2})};
  nn::Sequential head{nn::RMSNorm(4), nn::LayerNorm(4), nn::Linear(4, 5, {.bias = false})};
  Tensor offset = sg::ones(4);

  Everything() { head.at<nn::Linear>(2).weight = embedding.weight; }

  void visit(nn::Visitor& v) override {
    v("embedding", embedding);
    v("attention", attention);
    v("images", images);
    v("head", head);
    v.buffer("offset", offset);
  }

  /// A loss with a gradient penalty.
  Tensor loss(int seed) const {
    const Tensor input = embedding(sg::argsort(seeded({2, 3}, seed))) + offset;
    Tensor x = input;
    for (const nn::MultiheadAttention& layer : attention) x = x + layer(x, {.is_causal = true});
    const Tensor score = head(x).tanh().mean() + images(x.unsqueeze(1)).square().mean();
    return score + sg::grad(score, {input}, {.create_graph = true})[0].norm();
  }
};

}  // namespace

TEST_CASE("layers have PyTorch's names and shapes") {
  const Everything model;
  CHECK(layout(model.state_dict()) ==
        "embedding.weight[5, 4] attention.0.in_proj_weight[12, 4] attention.0.in_proj_bias[12] "
        "attention.0.out_proj.weight[4, 4] attention.0.out_proj.bias[4] "
        "attention.1.in_proj_weight[12, 4] attention.1.out_proj.weight[4, 4] "
        "images.0.weight[4, 1, 2, 2] images.0.bias[4] images.1.weight[4] images.1.bias[4] "
        "images.5.weight[4, 1, 1, 2] images.5.bias[2] head.0.weight[4] head.1.weight[4] "
        "head.1.bias[4] offset[4] ");
  CHECK(layout(model.buffers()) == "offset[4] ");
}

TEST_CASE("layers start with PyTorch's distributions") {
  const auto check_uniform = [](const Tensor& weight, double bound) {
    CHECK(weight.abs().amax().item<double>() <= bound);
    CHECK(sg::var(weight).item<double>() == Approx(bound * bound / 3).epsilon(0.05));
  };
  check_uniform(nn::Linear(100, 200).weight, 0.1);
  check_uniform(nn::Conv2d(50, 200, 2, {.groups = 2}).weight, 0.1);
  check_uniform(nn::ConvTranspose2d(200, 25, 2).weight, 0.1);
  const nn::MultiheadAttention attention(96, 4);
  check_uniform(attention.in_proj_weight, 0.125);
  CHECK(sg::cat({attention.in_proj_bias, attention.out_proj.bias}).norm().item<double>() == 0);
  CHECK(sg::var(nn::Embedding(100, 200).weight).item<double>() == Approx(1).epsilon(0.05));
}

TEST_CASE("layers pass their options on") {
  const Tensor x = seeded({2, 4, 5, 6}, 1);
  const nn::Conv2d conv(4, 2, {2, 3},
                        {.stride = 2, .padding = {1, 0}, .dilation = {3, 1}, .groups = 2});
  CHECK(distance(conv(x),
                 sg::conv2d(x, conv.weight, conv.bias,
                            {.stride = 2, .padding = {1, 0}, .dilation = {3, 1}, .groups = 2})) ==
        0);
  const nn::ConvTranspose2d up(
      4, 2, 2,
      {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2, .bias = false, .dilation = 4});
  CHECK(
      distance(up(x),
               sg::conv_transpose2d(
                   x, up.weight, {},
                   {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2, .dilation = 4})) ==
      0);
  CHECK(distance(nn::AvgPool2d(3, {.stride = 1})(x), sg::avg_pool2d(x, 3, {.stride = 1})) == 0);
  CHECK(distance(nn::GroupNorm(2, 4, {.eps = 0.5})(x), sg::group_norm(x, 2, {}, {}, 0.5)) == 0);
  CHECK(distance(nn::RMSNorm(6, {.eps = 0.5})(x), sg::rms_norm(x, 6, {}, 0.5)) == 0);
  CHECK(nn::GroupNorm(2, 4, {.affine = false}).parameters().empty());
}

TEST_CASE("attention ignores padded keys and later positions") {
  const nn::MultiheadAttention attention(4, 2);
  const Tensor x = seeded({2, 5, 4}, 1);
  const Tensor start = x.slice(1, 0, 3);
  const Tensor padding = (sg::arange(5) >= 3).expand({2, 5});
  CHECK(distance(attention(x, {.key_padding_mask = padding}).slice(1, 0, 3), attention(start)) <
        1e-14);
  const Tensor causal = attention(x, {.is_causal = true});
  CHECK(distance(causal.slice(1, 0, 3), attention(start, {.is_causal = true})) < 1e-14);
  const Tensor later = sg::triu(sg::full({4, 5, 5}, -INFINITY), 1);
  CHECK(distance(attention(x, x.clone(), x, {.attn_mask = later}), causal) < 1e-14);
  CHECK(distance(attention(x, {.key_padding_mask = sg::full({2, 5}, true)}), sg::zeros_like(x)) ==
        0);
}

TEST_CASE("a copy shares parameters, a clone does not, and both keep ties") {
  const Everything model;
  const Everything shared = model;  // NOLINT(performance-unnecessary-copy-initialization)
  const Everything deep = sg::clone(model);
  const Tensor before = model.loss(1);
  model.parameters().mul_(0.5);
  CHECK(distance(shared.loss(1), model.loss(1)) == 0);
  CHECK(distance(deep.loss(1), before) == 0);
  CHECK(distance(model.loss(1), before) > 0.01);
  CHECK(deep.head.at<nn::Linear>(2).weight.is_same(deep.embedding.weight));
  CHECK(distance(sg::with_parameters(model, deep.parameters()).loss(1), before) == 0);
  CHECK(distance(shared.loss(1), model.loss(1)) == 0);
}

TEST_CASE("train and eval reach into sequences, and not into copies") {
  nn::Sequential model{nn::Sequential{nn::Dropout(0.5), sg::relu}};
  model.append(nn::MultiheadAttention(4, 1, {.dropout = 0.5}));
  const nn::Sequential training = model;
  model.eval();
  const Tensor x = seeded({2, 6, 4}, 1);
  CHECK(distance(model(x), model(x)) == 0);
  CHECK(distance(training(x), training(x)) > 0.01);
  const auto& attention = training.at<nn::MultiheadAttention>(training.size() - 1);
  CHECK(distance(attention(x), attention(x)) > 0.01);
  CHECK(nn::Sequential()(x).is_same(x));
  CHECK(distance(nn::Sequential{sg::gelu, sg::tanh}(x), sg::tanh(sg::gelu(x))) == 0);
}

TEST_CASE("layers name bad sizes") {
  CHECK_ERROR(nn::Conv2d(3, 4, 1, {.groups = 2}),
              "Conv2d: 4 and 3 channels do not both split into 2 groups");
  CHECK_ERROR(nn::ConvTranspose2d(2, 2, 0), "ConvTranspose2d: the kernel size is [0]");
  CHECK_ERROR(nn::GroupNorm(0, 4), "GroupNorm: 4 channels do not split into 0 groups");
  CHECK_ERROR(nn::MultiheadAttention(6, 4), "a width of 6 does not split into 4 heads");
  const nn::MultiheadAttention attention(4, 2);
  CHECK_ERROR(attention(sg::zeros({3, 4})), "MultiheadAttention: a query of [3, 4]");
  CHECK_ERROR(attention(sg::zeros({2, 3, 4}), {.key_padding_mask = sg::zeros({3, 2})}),
              "key_padding_mask has shape [3, 2], not [2, 3]");
  const nn::Sequential sequence{nn::Linear(1, 1)};
  CHECK_ERROR(sequence.at<nn::Linear>(1), "Sequential: there is no layer 1 among 1");
  CHECK_ERROR(sequence.at<nn::Dropout>(0), "Sequential: layer 0 is not of the type");
}

TEST_CASE("every layer gives the unsharded gradient of a penalty", "[ranks]") {
  sg::World& world = testing::world();
  const Everything model;
  const Everything plain = sg::clone(model);
  sg::shard(model.parameters(), world, {.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0});
  model.loss(world.rank()).backward();
  for (int rank = 0; rank < world.size(); ++rank) (plain.loss(rank) / world.size()).backward();
  CHECK(distance(model.parameters().grads(), plain.parameters().grads()) < 1e-12);
  world.barrier();
}

TEST_CASE("a state with integer buffers can be copied, but not averaged") {
  const sg::Parameters state{{"w", sg::zeros(2)}, {"seen", sg::full({}, 0)}};
  const sg::Parameters other{{"w", sg::ones(2)}, {"seen", sg::full({}, INT64_MAX)}};
  CHECK_ERROR(state.lerp_(other, 0.5), "lerp_: 'seen' is int64, not floating");
  CHECK(distance(state["w"], sg::zeros(2)) == 0);
  state.copy_(other);
  CHECK(distance(state["w"], sg::ones(2)) == 0);
  CHECK(state["seen"].item<std::int64_t>() == INT64_MAX);
}

TEST_CASE("a copy that would rewire its original is refused") {
  struct Holder : sg::nn::Module {
    void visit(sg::nn::Visitor& v) override {
      v("own", own);
      v("shared", *shared);
    }
    sg::nn::Linear own{2, 2};
    std::shared_ptr<sg::nn::Linear> shared = std::make_shared<sg::nn::Linear>(2, 2);
  };
  const Holder model;
  const sg::Tensor weight = model.shared->weight;
  const sg::Tensor other = sg::ones({2, 2});
  CHECK_ERROR(sg::clone(model), "cannot have its own 'shared.weight'");
  CHECK_ERROR(sg::with_parameters(model, {{"shared.weight", other}}), "hold submodules by value");
  CHECK(model.shared->weight.is_same(weight));
  CHECK(sg::with_parameters(model, {{"own.weight", other}}).own.weight.is_same(other));
  CHECK(sg::with_parameters(Holder(), {{"shared.weight", other}}).shared->weight.is_same(other));
}

TEST_CASE("a conversion rounds a new parameter as it would one that has been used", "[ranks]") {
  const sg::DType coarse = GENERATE(sg::DType::BFloat16, sg::DType::Float32);
  sg::nn::Linear layer(20, 20);
  sg::nn::init::constant_(layer.bias, 0.1);
  layer.to(coarse);
  layer.to(sg::DType::Float64);
  if (GENERATE(false, true)) sg::shard(layer.parameters(), testing::world());
  for (const auto& [name, w] : layer.parameters()) {
    CHECK(distance(w, w.to(coarse).to(sg::DType::Float64)) == 0);
  }
  testing::world().barrier();
}

TEST_CASE("a module prints its tree, and counts a tied weight once") {
  sg::nn::Linear first(100, 20), second(100, 20, {.bias = false});
  second.weight = first.weight;
  first.bias.requires_grad_(false);
  std::ostringstream out;
  out << sg::nn::Sequential{first, sg::relu, second, sg::nn::BatchNorm1d(1, {.affine = false})};
  CHECK(out.str() == R"(Sequential, 2,020 parameters, 20 frozen
  0: Linear, 2,020 parameters, 20 frozen
    weight: [20, 100] float64
    bias: [20] float64, frozen
  2: Linear, 2,000 parameters
    weight: [20, 100] float64
  3: BatchNorm1d
    running_mean: [1] float64, buffer
    running_var: [1] float64, buffer
    num_batches_tracked: [] int64, buffer)");
}

TEST_CASE("a convolution's layer pads by its mode") {
  using Mode = sg::nn::PaddingMode;
  const sg::Tensor x = testing::seeded({1, 1, 3, 4}, 1);
  for (const auto& [mode, pad] : {std::pair{Mode::Reflect, &sg::reflection_pad},
                                  {Mode::Replicate, &sg::replication_pad},
                                  {Mode::Circular, &sg::circular_pad}}) {
    const sg::nn::Conv2d layer(1, 2, 3, {.padding = {1, 2}, .padding_mode = mode});
    CHECK(testing::distance(layer(x), sg::conv2d(pad(x, {2, 2, 1, 1}), layer.weight, layer.bias)) ==
          0);
  }
}
