// Variational Monte Carlo finds the ground state of three fermions on a line, in a harmonic trap
// and joined in pairs by springs. The wave function is a determinant of orbitals that a network
// gives, so the kinetic energy is a Laplacian through `slogdet`.

#include <cmath>

#include "job/job.h"

namespace {

namespace sg = shardgrad;
namespace nn = sg::nn;

constexpr std::int64_t kParticles = 3;
constexpr std::int64_t kWalkers = 512;
constexpr double kSpring = 1;
constexpr double kTolerance = 0.02;

/// The centre of mass oscillates at the trap's frequency, and all else at √(1 + N k).
double exact_energy() {
  return 0.5 + (kParticles * kParticles - 1) / 2.0 * std::sqrt(1 + kParticles * kSpring);
}

struct WaveFunction : nn::Module {
  nn::Sequential mlp{nn::Linear(2, 16), sg::silu, nn::Linear(16, kParticles)};

  void visit(nn::Visitor& v) override { v("mlp", mlp); }

  /// log |ψ| of [walkers, particles]. An orbital sees its particle, and the centre of all.
  sg::Tensor operator()(const sg::Tensor& x) const {
    const sg::Tensor own = x.unsqueeze(-1);
    const sg::Tensor centre = own.mean(1, true).expand(own.shape());
    const sg::Tensor powers = sg::pow(own, sg::arange(kParticles));
    const sg::Tensor exponents = mlp(sg::cat({own, centre}, -1)) - own.square() / 2;
    return sg::linalg::slogdet(powers * exponents.exp()).logabsdet;
  }
};

/// Metropolis steps, which leave the walkers distributed as ψ².
sg::Tensor walk(const WaveFunction& log_psi, sg::Tensor x, int steps) {
  const sg::NoGrad unrecorded;
  sg::Tensor here = log_psi(x);
  for (int step = 0; step < steps; ++step) {
    const sg::Tensor moved = x + 0.4 * sg::randn_like(x);
    const sg::Tensor there = log_psi(moved);
    const sg::Tensor accepted = sg::rand_like(here).log() < 2 * (there - here);
    x = sg::where(accepted.unsqueeze(1), moved, x);
    here = sg::where(accepted, there, here);
  }
  return x;
}

/// Hψ / ψ at each walker, where Δψ / ψ = Δ log ψ + |∇ log ψ|².
sg::Tensor local_energies(const WaveFunction& log_psi, const sg::Tensor& x) {
  const sg::NoGrad unrecorded;
  const sg::Laplacian at = sg::laplacian(log_psi, x);
  const sg::Tensor curvature = at.laplacian + at.gradient.square().sum(1);
  const sg::Tensor springs = (x.unsqueeze(1) - x.unsqueeze(2)).square().sum({1, 2}) / 2;
  return (x.square().sum(1) + kSpring * springs - curvature) / 2;
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 300;
  samples::Flags flags("Finds the ground state of three fermions by variational Monte Carlo.");
  flags.integer("--steps", steps, "Steps of the optimizer");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    sg::set_default_dtype(sg::DType::Float64);
    const WaveFunction log_psi;
    sg::shard(log_psi.parameters(), world);
    sg::optim::Adam optimizer(log_psi.parameters(), {.lr = 2e-2});
    const auto mean = [&](const sg::Tensor& own) {
      return world.all_reduce(own.mean(), sg::ReduceOp::Mean).item<double>();
    };

    sg::Tensor walkers = walk(log_psi, sg::randn({kWalkers / world.size() + 1, kParticles}), 50);
    for (std::int64_t step = 0; step < steps; ++step) {
      walkers = walk(log_psi, walkers, 4);
      const sg::Tensor energies = local_energies(log_psi, walkers);
      const double energy = mean(energies);
      if (step % 50 == 0) samples::say(world, "step {:4}: energy {:.4f}", step, energy);
      optimizer.set_lr_factor(sg::optim::cosine_schedule(step, steps));
      optimizer.zero_grad();
      // The gradient of this is that of the energy.
      (2 * (energies - energy) * log_psi(walkers)).mean().backward();
      optimizer.step();
    }

    std::vector<sg::Tensor> energies;
    for (int i = 0; i < 20; ++i) {
      walkers = walk(log_psi, walkers, 10);
      energies.push_back(local_energies(log_psi, walkers));
    }
    const double energy = mean(sg::cat(energies));
    samples::say(world, "energy {:.4f}, and exactly {:.4f}", energy, exact_energy());
    if (!(std::abs(energy - exact_energy()) < kTolerance)) {
      throw std::runtime_error(fmt::format("the error is above {}; take more steps", kTolerance));
    }
  });
}
