// The names for simulation and vision: more ops, images of one to three sides, and optimizers.

#include <sstream>

#include "expect.h"

namespace {

namespace nn = sg::nn;
namespace optim = sg::optim;
using sg::Dims;

void use_elementwise_ops() {
  const Tensor x = reals({0.5});
  const std::vector<std::pair<Tensor (*)(const Tensor&), double>> functions{
      {sg::floor, 0},
      {sg::ceil, 1},
      {sg::reciprocal, 2},
      {sg::tan, std::tan(0.5)},
      {sg::asin, std::asin(0.5)},
      {sg::acos, std::acos(0.5)},
      {sg::atan, std::atan(0.5)},
      {sg::sinh, std::sinh(0.5)},
      {sg::cosh, std::cosh(0.5)},
      {sg::expm1, std::expm1(0.5)},
      {sg::log2, -1},
      {sg::log10, std::log10(0.5)},
      {sg::logsigmoid, -std::log1p(std::exp(-0.5))}};
  for (const auto& [function, value] : functions) EXPECT(is(function(x), {value}));
  EXPECT(is(sg::round(x / 4, sg::RoundOptions{.decimals = 1}), {0.1}) &&
         is(sg::remainder(x, -2), {-1.5}));
  EXPECT(is(sg::atan2(0, x), {0}) && is(sg::logaddexp(x, -INFINITY), {0.5}));
  EXPECT(is(sg::elu(-100 * x, sg::EluOptions{.alpha = 2}), {-2}));
}

void use_layouts() {
  const Tensor v = counting(3);
  const Tensor m = counting({2, 2});
  EXPECT(is(sg::flip(v, 0), {3, 2, 1}) && same(v.flip(0), sg::flip(v, 0)));
  EXPECT(is(sg::roll(v, 1, 0), {3, 1, 2}) && same(v.roll(1), sg::roll(v, 1)));
  EXPECT(is(sg::repeat(v, 2), {1, 2, 3, 1, 2, 3}) && same(v.repeat(1), v));
  EXPECT(is(sg::repeat_interleave(v, ints({2, 0, 1}), 0), {1, 1, 3}));
  EXPECT(is(sg::unbind(m, 1)[1], {2, 4}) && is(m.unbind()[1], {3, 4}));
  EXPECT(
      same(sg::meshgrid({v, v}, sg::Indexing::XY)[0], sg::meshgrid({v, v}, sg::Indexing::IJ)[1]));
  EXPECT(is(sg::diagonal(m, 1, 0, 1), {2}) && is(sg::diag(m, -1), {3}) && is(sg::trace(m), {5}));
  EXPECT(is(sg::reflection_pad(v, {1, 0}), {2, 1, 2, 3}) &&
         is(sg::replication_pad(v, {1, 0}), {1, 1, 2, 3}) &&
         is(sg::circular_pad(v, {1, 0}), {3, 1, 2, 3}));
  EXPECT(is(sg::sort(v, 0, true).values, {3, 2, 1}) && is(sg::max(m, 0, true).values, {3, 4}) &&
         is(sg::min(m, 1).indices, {0, 0}));
  EXPECT(is(sg::scatter(v, 0, ints({1}), 7), {1, 7, 3}) &&
         is(sg::index_put(v, {v > 2}, 7, true), {1, 2, 10}) &&
         is(sg::masked_select(v, v > 1), {2, 3}));

  const sg::Float16Bits one{.bits = 0x3C00};
  const std::uint8_t pixel = 255;
  EXPECT(is(sg::copy_buffer(&one, 1), {1}) && is(sg::copy_buffer(&pixel, 1), {255}));
}

void use_algebra() {
  const Tensor v = counting(3);
  const Tensor m = reals({4, 0, 0, 9}).reshape({2, 2});
  EXPECT(is(sg::argmin(v, 0, true), {0}) && is(v.argmin(), {0}) &&
         is(sg::std(v, 0, {.correction = 1}), {1}));
  EXPECT(is(sg::prod(v, 0, true), {6}) && is(v.prod(), {6}) && is(sg::cumprod(v, 0), {1, 2, 6}));
  EXPECT(same(sg::einsum("i,j", {v, v}), sg::outer(v, v)) && is(sg::cross(v, v, 0), {0, 0, 0}));
  EXPECT(is(sg::cdist(m, m, 1), {0, 13, 13, 0}));
  EXPECT(is(sg::normalize(m, sg::NormalizeOptions{.p = 1, .dim = 0, .eps = 0}), {1, 0, 0, 1}));
  EXPECT(is(sg::cosine_similarity(v, -v, sg::CosineSimilarityOptions{.dim = 0, .eps = 0}), {-1}));
  EXPECT(is(
      sg::nll_loss(v, ints({1})[0],
                   sg::NllOptions{.weight = v, .ignore_index = 0, .reduction = sg::Reduction::Sum}),
      {-4}));
  EXPECT(
      is(sg::kl_div(v, v,
                    sg::KlDivOptions{
                        .reduction = sg::Reduction::Mean, .log_target = true, .batch_mean = true}),
         {0}));

  EXPECT(is(sg::linalg::solve(m, m), {1, 0, 0, 1}) && is(sg::linalg::inv(m)[0], {0.25, 0}) &&
         is(sg::linalg::cholesky(m, true), {2, 0, 0, 3}));
  const sg::linalg::SignedLog determinant = sg::linalg::slogdet(m);
  EXPECT(is(determinant.sign * determinant.logabsdet.exp(), {36}));
  const sg::linalg::Eigensystem system = sg::linalg::eigh(m, true);
  EXPECT(same(system.eigenvectors * system.eigenvalues, m));
}

void use_images() {
  const Tensor line = counting({1, 1, 2});
  const Tensor plane = line.unsqueeze(0);
  const Tensor volume = plane.unsqueeze(0);
  EXPECT(is(sg::conv1d(line, line), {5}) && is(sg::conv3d(volume, volume), {5}));
  EXPECT(is(sg::conv_transpose1d(line, line), {1, 4, 4}) &&
         is(sg::conv_transpose3d(volume, volume), {1, 4, 4}));
  const sg::PoolOptions mean{
      .dilation = 1, .ceil_mode = true, .count_include_pad = false, .divisor_override = 1};
  EXPECT(is(sg::avg_pool1d(line, 2, mean), {3}) && is(sg::avg_pool3d(volume, 2, mean), {3}));
  EXPECT(is(sg::max_pool1d(line, 2), {2}) && is(sg::max_pool3d(volume, {1, 1, 2}), {2}));
  EXPECT(is(sg::max_pool1d_with_indices(line, 2).indices, {1}) &&
         is(sg::max_pool2d_with_indices(plane, {1, 2}).indices, {1}) &&
         is(sg::max_pool3d_with_indices(volume, {1, 1, 2}).indices, {1}));
  for (const Tensor& y : {sg::adaptive_avg_pool1d(line, 1), sg::adaptive_avg_pool2d(plane, 1),
                          sg::adaptive_avg_pool3d(volume, 1), nn::AdaptiveAvgPool1d(1)(line),
                          nn::AdaptiveAvgPool2d(1)(plane), nn::AdaptiveAvgPool3d(1)(volume),
                          nn::AvgPool1d(2)(line), nn::AvgPool3d({1, 1, 2})(volume)}) {
    EXPECT(is(y, {1.5}));
  }
  for (const Tensor& y : {sg::adaptive_max_pool1d(line, 1), sg::adaptive_max_pool2d(plane, 1),
                          sg::adaptive_max_pool3d(volume, 1), nn::AdaptiveMaxPool1d(1)(line),
                          nn::AdaptiveMaxPool2d(1)(plane), nn::AdaptiveMaxPool3d(1)(volume),
                          nn::MaxPool1d(2)(line), nn::MaxPool3d({1, 1, 2})(volume)}) {
    EXPECT(is(y, {2}));
  }
  EXPECT(is(sg::interpolate(line, sg::InterpolateOptions{.size = 3,
                                                         .mode = sg::Interpolation::Linear,
                                                         .align_corners = true}),
            {1, 1.5, 2}));
  EXPECT(is(sg::adaptive_max_pool1d_with_indices(line, 1).indices, {1}) &&
         is(sg::adaptive_max_pool2d_with_indices(plane, 1).indices, {1}) &&
         is(sg::adaptive_max_pool3d_with_indices(volume, 1).indices, {1}));
  EXPECT(is(sg::interpolate(line, {.scale_factor = {2}, .mode = sg::Interpolation::Nearest}),
            {1, 1, 2, 2}));

  for (const auto mode : {nn::PaddingMode::Zeros, nn::PaddingMode::Reflect,
                          nn::PaddingMode::Replicate, nn::PaddingMode::Circular}) {
    const nn::ConvNd& layer =
        nn::Conv1d(1, 2, 3, nn::Conv1dOptions{.padding = 1, .padding_mode = mode});
    EXPECT(layer(line).shape() == Dims{1, 2, 2});
  }
  const nn::ConvTransposeNd& wider = nn::ConvTranspose1d(1, 2, 2, nn::ConvTranspose1dOptions{});
  EXPECT(wider(line).numel() == 6 &&
         nn::Conv3d(1, 2, 1, nn::Conv3dOptions{})(volume).numel() == 4 &&
         nn::ConvTranspose3d(1, 1, 2, nn::ConvTranspose3dOptions{})(volume).numel() == 12);

  const sg::Ranks alone;
  EXPECT(same(alone.sum(line), line));
  EXPECT(is(sg::batch_norm(
                line, {}, {}, {}, {},
                sg::BatchNormOptions{.training = true, .momentum = 1, .eps = 0, .across = alone}),
            {-1, 1}));
  const nn::BatchNormNd& norm = nn::BatchNorm1d(
      1,
      nn::BatchNormNdOptions{
          .eps = 0, .momentum = 1, .affine = true, .track_running_stats = true, .across = alone});
  EXPECT(is(norm(line), {-1, 1}) && is(norm.running_mean, {1.5}) && is(norm.running_var, {0.5}) &&
         is(norm.num_batches_tracked + norm.weight + norm.bias, {2}));
  EXPECT(is(nn::BatchNorm2d(1)(plane), {-1, 1}, 1e-4) &&
         is(nn::BatchNorm3d(1)(volume), {-1, 1}, 1e-4));
  std::ostringstream tree;
  tree << norm;
  EXPECT(tree.str() == sg::to_string(norm));
}

struct Counting : optim::Optimizer {
  explicit Counting(const sg::Parameters& p) {
    add_group(p, Group{.lr = 2, .state = {"sum"}, .options = {{"unused", 1}}});
  }
  void apply(const Update& u) const override {
    u.weight.add_(u.state[0].add_(u.gradient),
                  u.lr * base_lr(u.group) * static_cast<double>(u.step));
  }
};

void use_rules() {
  const auto fresh = [] {
    sg::Parameters p{{"w", sg::ones({1, 1}).requires_grad_()}};
    p[0].sum().backward();
    return p;
  };
  const sg::Parameters p = fresh();
  Counting(p).step();
  sg::update_elementwise({p}, {p.grads()}, [](const Tensors& t) { t[0].sub_(t[1]); });
  EXPECT(is(p[0], {4}));

  optim::Lion lion(p, optim::LionOptions{.lr = 1, .betas = {0.5, 0.5}, .weight_decay = 0});
  lion.add_param_group(fresh(),
                       optim::LionGroupOptions{.lr = 1, .betas = {0.5, {}}, .weight_decay = 0});
  lion.step();
  EXPECT(is(p[0], {3}));
  optim::RMSprop rmsprop(
      p,
      optim::RMSpropOptions{
          .lr = 0.5, .alpha = 0.75, .eps = 0, .weight_decay = 0, .momentum = 0, .centered = false});
  rmsprop.add_param_group(
      fresh(),
      optim::RMSpropGroupOptions{
          .lr = 1, .alpha = 0.5, .eps = 1, .weight_decay = 1, .momentum = 0.5, .centered = true});
  rmsprop.step();
  EXPECT(is(p[0], {2}));
  optim::Muon muon(p, optim::MuonOptions{.lr = 1,
                                         .weight_decay = 0,
                                         .momentum = 0.5,
                                         .nesterov = true,
                                         .ns_coefficients = {1, 0, 0},
                                         .eps = 0,
                                         .ns_steps = 1,
                                         .adjust_lr_fn = optim::MuonScale::Original});
  muon.add_param_group(fresh(),
                       optim::MuonGroupOptions{.lr = 1,
                                               .weight_decay = 0,
                                               .momentum = 0,
                                               .nesterov = false,
                                               .ns_coefficients = {},
                                               .eps = 1,
                                               .ns_steps = 2,
                                               .adjust_lr_fn = optim::MuonScale::MatchRmsAdamW});
  muon.step();
  EXPECT(is(p[0], {1}));
  EXPECT(!optim::LBFGS(p).state_dict().empty());

  const optim::ScheduleOptions warm{.warmup_steps = 2, .min_factor = 0};
  for (const double factor :
       {optim::linear_schedule(0, 9, warm), optim::cosine_schedule(0, 9, warm),
        optim::step_schedule(1, 1, 0.5), optim::exponential_schedule(1, 0.5),
        optim::inverse_sqrt_schedule(3)}) {
    EXPECT(factor == 0.5);
  }
}

}  // namespace

void use_simulation() {
  use_elementwise_ops();
  use_layouts();
  use_algebra();
  use_images();
  use_rules();
}
