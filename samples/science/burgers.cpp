// A Fourier neural operator learns Burgers' equation, ∂u/∂t + u ∂u/∂x = ν ∂²u/∂x², on a circle:
// from a first field it gives the fields at several later times. It never sees a solution. Its loss
// is the equation's residual, with spectral derivatives, and a solver is used only to check it.

#include <numbers>

#include "job/job.h"
#include "science/picture.h"

namespace {

namespace sg = shardgrad;
namespace fft = sg::fft;
namespace nn = sg::nn;

constexpr std::int64_t kPoints = 128, kModes = 16, kWidth = 32, kTimes = 32;
constexpr double kViscosity = 0.05, kStep = 1.0 / kTimes, kTolerance = 0.02;

/// Sums of the three longest waves, as [count, 1, kPoints].
sg::Tensor random_fields(std::int64_t count) {
  const sg::Tensor x = sg::arange(kPoints) * (2 * std::numbers::pi / kPoints);
  const sg::Tensor k = sg::arange(1, 4).unsqueeze(1);
  const sg::Tensor phases = 2 * std::numbers::pi * sg::rand({count, 3, 1});
  return (sg::rand({count, 3, 1}) / k * sg::sin(k * x + phases)).sum(1, true);
}

sg::Tensor along_x(const sg::Tensor& u) {
  const sg::Tensor k = fft::rfftfreq(kPoints, 1.0 / kPoints);
  return fft::irfft(fft::multiply(fft::rfft(u), fft::complex(sg::zeros_like(k), k)));
}

/// ∂u/∂t, by the equation.
sg::Tensor rate(const sg::Tensor& u) { return along_x(kViscosity * along_x(u) - u.square() / 2); }

/// The fields at all times, by Runge and Kutta's classical method.
sg::Tensor solve(sg::Tensor u) {
  constexpr double h = kStep / 8;
  std::vector fields{u};
  for (std::int64_t i = 1; i <= 8 * kTimes; ++i) {
    const sg::Tensor a = rate(u), b = rate(u + h / 2 * a), c = rate(u + h / 2 * b);
    u = u + h / 6 * (a + 2 * b + 2 * c + rate(u + h * c));
    if (i % 8 == 0) fields.push_back(u);
  }
  return sg::cat(fields, 1);
}

/// Mixes the channels of each of the longest waves by a complex matrix, and those of each point.
struct FourierLayer : nn::Module {
  sg::Tensor weight =
      nn::init::normal_(nn::parameter({kModes, kWidth, kWidth, 2}), 0, 1.0 / kWidth);
  nn::Conv1d pointwise{kWidth, kWidth, 1};

  void visit(nn::Visitor& v) override {
    v("weight", weight);
    v("pointwise", pointwise);
  }
  sg::Tensor operator()(const sg::Tensor& x) const {
    const sg::Tensor waves = fft::rfft(x).slice(2, 0, kModes);
    // For each part of the waves, its product with the complex weight.
    const std::vector by = sg::einsum("bikp,kioq->pqbok", {waves, weight}).flatten(0, 1).unbind();
    const sg::Tensor mixed = fft::complex(by[0] - by[3], by[1] + by[2]);
    return x + sg::gelu(fft::irfft(mixed, {.n = kPoints}) + pointwise(x));
  }
};

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 4000;
  std::string picture = "burgers.pgm";
  samples::Flags flags("Trains a Fourier neural operator on Burgers' equation.");
  flags.integer("--steps", steps, "Steps of the optimizer");
  flags.text("--picture", picture,
             "Where to draw fields over time: the operator's, the solver's, and ten times the gap");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    const nn::Sequential model{nn::Conv1d(1, kWidth, 1), FourierLayer(), FourierLayer(),
                               FourierLayer(), nn::Conv1d(kWidth, kTimes, 1)};
    sg::shard(model.parameters(), world);
    // It gives the change in each step of time, so the first field is always right.
    const auto predict = [&](const sg::Tensor& u) {
      return sg::cumsum(sg::cat({u, kStep * model(u)}, 1), 1);
    };

    sg::optim::Adam optimizer(model.parameters(), {.lr = 5e-3});
    for (std::int64_t step = 0; step < steps; ++step) {
      const sg::Tensor u = predict(random_fields(8));
      const sg::Tensor before = u.slice(1, 0, -1), after = u.slice(1, 1);
      const sg::Tensor loss = sg::mse_loss((after - before) / kStep, rate((before + after) / 2));
      optimizer.set_lr_factor(sg::optim::cosine_schedule(step, steps, {.warmup_steps = 50}));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      if (step % 500 == 0) {
        samples::say(world, "step {:4}: residual {:.2e}", step, loss.item<double>());
      }
    }

    const sg::NoGrad unrecorded;
    const sg::Tensor first = random_fields(32), u = predict(first), truth = solve(first);
    const sg::Tensor own = (u - truth).select(1, -1).norm() / truth.select(1, -1).norm();
    const auto error = world.all_reduce(own, sg::ReduceOp::Mean).item<double>();
    if (world.rank() == 0) {
      samples::write_picture(picture,
                             0.5 + sg::stack({u, truth, 10 * (u - truth)}).slice(1, 0, 4) / 3, 2);
    }
    samples::say(world, "relative error of new fields at the last time: {:.2f}%; wrote {}",
                 100 * error, picture);
    if (!(error < kTolerance)) {
      throw std::runtime_error(fmt::format("the error is above {}; take more steps", kTolerance));
    }
  });
}
