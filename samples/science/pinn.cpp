// A physics-informed network solves −Δu = 5π² sin(πx) sin(2πy) on the unit square, with u = 0 on
// its edge. The loss holds second derivatives of the network, so its gradient holds third ones.

#include <numbers>

#include "job/job.h"

namespace {

namespace sg = shardgrad;
using std::numbers::pi;

constexpr double kTolerance = 1e-3;

struct Solution : sg::nn::Module {
  sg::nn::Sequential mlp{sg::nn::Linear(2, 20), sg::tanh, sg::nn::Linear(20, 20), sg::tanh,
                         sg::nn::Linear(20, 1)};

  void visit(sg::nn::Visitor& v) override { v("mlp", mlp); }

  /// The factor vanishes on the edge, so the boundary condition needs no loss of its own.
  sg::Tensor operator()(const sg::Tensor& points) const {
    const sg::Tensor bump = 4 * points * (1 - points);
    return bump.select(1, 0) * bump.select(1, 1) * mlp(4 * points - 2).squeeze(1);
  }
};

sg::Tensor exact(const sg::Tensor& points) {
  return sg::sin(pi * points.select(1, 0)) * sg::sin(2 * pi * points.select(1, 1));
}

/// [side², 2] points that cover the square.
sg::Tensor grid(std::int64_t side) {
  const sg::Tensor ticks = sg::linspace(0, 1, side).expand({side, side});
  return sg::stack({ticks, ticks.t()}, -1).reshape({-1, 2});
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t adam_steps = 300;
  std::int64_t lbfgs_steps = 25;
  samples::Flags flags("Solves a Poisson problem with a physics-informed network.");
  flags.integer("--adam-steps", adam_steps, "Steps of Adam", 0);
  flags.integer("--lbfgs-steps", lbfgs_steps, "Steps of L-BFGS, of 20 iterations each", 0);

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    sg::set_default_dtype(sg::DType::Float64);
    const Solution model;
    sg::shard(model.parameters(), world);

    const sg::Tensor all = grid(16);
    const sg::Tensor own = all.slice(0, world.rank(), all.size(0), world.size());
    const auto closure = [&] {
      const sg::Tensor residual = sg::laplacian(model, own).laplacian + 5 * pi * pi * exact(own);
      // The mean of this over the ranks is the mean over all points, however they were shared.
      sg::Tensor loss = residual.square().sum() * world.size() / all.size(0);
      loss.backward();
      return loss;
    };
    const auto largest_error = [&] {
      const sg::NoGrad unrecorded;
      const sg::Tensor points = grid(101);
      return (model(points) - exact(points)).abs().amax().item<double>();
    };

    sg::optim::Adam adam(model.parameters(), {.lr = 1e-2});
    for (std::int64_t step = 0; step < adam_steps; ++step) {
      adam.zero_grad();
      closure();
      adam.step();
    }
    samples::say(world, "largest error after Adam:   {:.2e}", largest_error());

    sg::optim::LBFGS lbfgs(
        model.parameters(),
        {.history_size = 50, .line_search_fn = sg::optim::LineSearch::StrongWolfe});
    for (std::int64_t step = 0; step < lbfgs_steps; ++step) lbfgs.step(closure);
    const double error = largest_error();
    samples::say(world, "largest error after L-BFGS: {:.2e}", error);
    if (!(error < kTolerance)) {
      throw std::runtime_error(fmt::format("the error is above {}; take more steps", kTolerance));
    }
  });
}
