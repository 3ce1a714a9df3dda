// A network learns the energy of clusters of Lennard-Jones atoms, as a sum over neighbours. Its
// forces are the energy's gradient, so fitting them takes a gradient of a gradient.

#include <cmath>
#include <numbers>

#include "job/job.h"

namespace {

namespace sg = shardgrad;

constexpr std::int64_t kAtoms = 8;
constexpr double kCutoff = 2.5;
constexpr double kTolerance = 0.03;

/// Atoms of [clusters × kAtoms, 3], and the pairs of a cluster that are within the cutoff.
struct Batch {
  sg::Tensor positions, cluster, first, second;

  std::int64_t size() const { return positions.size(0) / kAtoms; }
  sg::Tensor offsets() const {
    return sg::index_select(positions, 0, first) - sg::index_select(positions, 0, second);
  }
  sg::Tensor sum_by_cluster(const sg::Tensor& pairs) const {
    return sg::index_add(sg::zeros(size()), 0, cluster, pairs);
  }
};

/// Shaken cubes of several sizes.
Batch draw_batch(std::int64_t clusters) {
  const sg::Tensor cube = sg::nonzero(sg::ones({2, 2, 2}));
  const sg::Tensor edge = 1.1 + 0.5 * sg::rand({clusters, 1, 1}).square();
  const sg::Tensor atoms = cube * edge + 0.14 * sg::rand({clusters, kAtoms, 3});
  const sg::Tensor near = sg::norm(atoms.unsqueeze(2) - atoms.unsqueeze(1), 2, -1) < kCutoff;
  const sg::Tensor pairs = sg::nonzero(sg::triu(near, 1)).t();
  return {atoms.reshape({-1, 3}).requires_grad_(), pairs[0], pairs[0] * kAtoms + pairs[1],
          pairs[0] * kAtoms + pairs[2]};
}

struct Labels {
  sg::Tensor energies, forces;
};

/// V = 4 (r⁻¹² − r⁻⁶), and the forces by hand.
Labels lennard_jones(const Batch& batch) {
  const sg::NoGrad unrecorded;
  const sg::Tensor offsets = batch.offsets();
  const sg::Tensor r2 = offsets.square().sum(-1);
  const sg::Tensor s = sg::pow(r2, -3);
  const sg::Tensor push = (24 * s * (2 * s - 1) / r2).unsqueeze(1) * offsets;
  const sg::Tensor forces = sg::index_add(sg::zeros_like(batch.positions), 0, batch.first, push);
  return {batch.sum_by_cluster(4 * s * (s - 1)), sg::index_add(forces, 0, batch.second, -push)};
}

struct Potential : sg::nn::Module {
  sg::nn::Sequential mlp{sg::nn::Linear(kBasis, 32), sg::silu, sg::nn::Linear(32, 32), sg::silu,
                         sg::nn::Linear(32, 1)};
  sg::Tensor centres = sg::linspace(0.8, kCutoff, kBasis);
  static constexpr std::int64_t kBasis = 16;

  void visit(sg::nn::Visitor& v) override {
    v("mlp", mlp);
    v.buffer("centres", centres);
  }

  sg::Tensor pair_energy(const sg::Tensor& distances) const {
    return mlp(sg::exp(-30 * (distances.unsqueeze(1) - centres).square())).squeeze(1);
  }

  Labels operator()(const Batch& batch) const {
    const sg::Tensor energies = batch.sum_by_cluster(pair_energy(batch.offsets().norm(2, -1)));
    return {energies, -sg::grad(energies.sum(), {batch.positions}, {.create_graph = true})[0]};
  }
};

double relative_error(const sg::Tensor& got, const sg::Tensor& expected) {
  return ((got - expected).norm() / expected.norm()).item<double>();
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 1500;
  samples::Flags flags("Learns Lennard-Jones energies and forces over neighbour lists.");
  flags.integer("--steps", steps, "Steps of Adam");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    const Potential model;
    sg::shard(model.parameters(), world);
    sg::optim::Adam optimizer(model.parameters());

    for (std::int64_t step = 0; step < steps; ++step) {
      const Batch batch = draw_batch(std::max(16 / world.size(), 1));
      const Labels got = model(batch);
      const Labels expected = lennard_jones(batch);
      optimizer.zero_grad();
      (sg::mse_loss(got.forces, expected.forces) +
       sg::mse_loss(got.energies, expected.energies) / kAtoms)
          .backward();
      optimizer.set_lr(5e-3 * (1 + std::cos(std::numbers::pi * step / static_cast<double>(steps))));
      optimizer.step();
    }

    const Batch unseen = draw_batch(256);
    const Labels got = model(unseen);
    const Labels expected = lennard_jones(unseen);
    const double energy_error = relative_error(got.energies, expected.energies);
    const double force_error = relative_error(got.forces, expected.forces);
    samples::say(world, "error on unseen clusters: {:.2f}% in energies, {:.2f}% in forces",
                 100 * energy_error, 100 * force_error);

    const sg::Tensor distances = sg::linspace(1, 2, 1001);
    const auto [depth, place] = sg::topk(model.pair_energy(distances), 1, 0, false);
    const auto bond = sg::gather(distances, 0, place).item<double>();
    const double true_bond = std::pow(2, 1.0 / 6);
    samples::say(world, "lowest pair energy: {:.3f} at {:.3f}; exactly, -1 at {:.3f}",
                 depth.item<double>(), bond, true_bond);
    if (!(energy_error < kTolerance && force_error < kTolerance &&
          std::abs(bond - true_bond) < 0.01)) {
      throw std::runtime_error("the potential is not yet Lennard-Jones's; take more steps");
    }
  });
}
