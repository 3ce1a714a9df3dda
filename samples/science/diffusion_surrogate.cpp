// A 3-D convolutional network learns one implicit step of heat diffusion in a periodic box: given
// the field u, it finds the v for which v − α Δv = u. It never sees a solution. Its loss is that
// equation's residual, and the solution is used only to check it.

#include <numbers>

#include "job/job.h"
#include "science/picture.h"

namespace {

namespace sg = shardgrad;
namespace nn = sg::nn;

constexpr std::int64_t kSide = 16;
constexpr std::int64_t kWaves = 12;
constexpr double kAlpha = 0.5;
constexpr double kTolerance = 0.03;

/// Fields of [count, 1, kSide, kSide, kSide], before a step and after it.
struct Fields {
  sg::Tensor before, after;
};

/// Sums of random waves. A step only scales each wave, by a factor that is known.
Fields random_fields(std::int64_t count) {
  const sg::Tensor ticks = sg::arange(kSide) * (2 * std::numbers::pi / kSide);
  const sg::Tensor points = sg::stack(sg::meshgrid({ticks, ticks, ticks}));
  const sg::Tensor numbers = sg::randint(-3, 4, {count, kWaves, 3}).to(points.dtype());
  const sg::Tensor phases = 2 * std::numbers::pi * sg::rand({count, kWaves, 1, 1, 1});
  const sg::Tensor waves =
      sg::sin(sg::einsum("bwd,dxyz->bwxyz", {numbers, points}) + phases) / std::sqrt(kWaves / 2.0);
  const sg::Tensor factors = 1 / (1 + kAlpha * (2 - 2 * sg::cos(numbers * ticks[1])).sum(-1));
  return {waves.sum(1, true), sg::einsum("bw,bwxyz->bxyz", {factors, waves}).unsqueeze(1)};
}

sg::Tensor laplacian(const sg::Tensor& v) {
  sg::Tensor sum = -6 * v;
  for (const int dim : {2, 3, 4}) sum = sum + v.roll(1, dim) + v.roll(-1, dim);
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 1000;
  std::string picture = "diffusion_surrogate.pgm";
  samples::Flags flags("Trains a 3-D convolutional surrogate of a diffusion solver.");
  flags.integer("--steps", steps, "Steps of the optimizer");
  flags.text("--picture", picture,
             "Where to draw slices: a field, the surrogate's step, the true one");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    const nn::Conv3dOptions periodic{.padding = 1, .padding_mode = nn::PaddingMode::Circular};
    const nn::Sequential model{nn::Conv3d(1, 8, 3, periodic), sg::tanh,
                               nn::Conv3d(8, 8, 3, periodic), sg::tanh,
                               nn::Conv3d(8, 1, 3, periodic)};
    sg::shard(model.parameters(), world);
    samples::say(world, "{}", sg::to_string(model));

    sg::optim::Adam optimizer(model.parameters(), {.lr = 1e-2});
    for (std::int64_t step = 0; step < steps; ++step) {
      const sg::Tensor u = random_fields(1).before;
      const sg::Tensor v = model(u);
      const sg::Tensor loss = sg::mse_loss(v - kAlpha * laplacian(v), u);
      optimizer.set_lr_factor(sg::optim::cosine_schedule(step, steps, {.warmup_steps = 10}));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      if (step % 200 == 0) {
        samples::say(world, "step {:4}: residual {:.2e}", step, loss.item<double>());
      }
    }

    const sg::NoGrad unrecorded;
    const Fields test = random_fields(4);
    const sg::Tensor v = model(test.before);
    const sg::Tensor own = (v - test.after).norm() / test.after.norm();
    const auto error = world.all_reduce(own, sg::ReduceOp::Mean).item<double>();
    if (world.rank() == 0) {
      const sg::Tensor slices =
          sg::cat({test.before[0], v[0], test.after[0]}).slice(1, 0, kSide, 2);
      samples::write_picture(picture, 0.5 + slices / 5, 6);
    }
    samples::say(world, "relative error on new fields: {:.2f}%; wrote {}", 100 * error, picture);
    if (!(error < kTolerance)) {
      throw std::runtime_error(fmt::format("the error is above {}; take more steps", kTolerance));
    }
  });
}
