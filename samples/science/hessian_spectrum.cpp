// The extreme eigenvalues of a trained network's Hessian, by Lanczos's method. Its vectors are
// sharded like the parameters, and no rank ever forms the matrix, except to check the answer.
// With --model, the network is a pretrained language model: see model_spectrum.h.

#include "job/job.h"
#include "trainers/lanczos.h"
#include "trainers/model_spectrum.h"

namespace {

namespace sg = shardgrad;
using Model = sg::nn::Sequential;

constexpr std::int64_t kPoints = 96;
constexpr double kTolerance = 1e-8;

/// The loss for telling the points inside the unit circle from the rest, summed and scaled.
sg::Tensor loss_on(const Model& model, const sg::Tensor& points, double scale) {
  const sg::Tensor inside = (points.norm(2, -1, true) < 1).to(points.dtype());
  return scale * sg::binary_cross_entropy_with_logits(model(points), inside, {sg::Reduction::Sum});
}

/// The whole Hessian, from plain copies of the weights on this rank alone.
sg::Tensor dense_hessian(const Model& model, const sg::Tensor& points) {
  std::vector<sg::Tensor> rows;
  for (const auto& [name, weight] : model.parameters()) rows.push_back(weight.flatten());
  const auto gradient = [&](const sg::Tensor& flat) {
    sg::Parameters weights = model.parameters();
    std::int64_t end = 0;
    for (auto& [name, weight] : weights) {
      end += weight.numel();
      weight = flat.slice(0, end - weight.numel(), end).reshape(weight.shape());
    }
    const sg::Tensor loss = loss_on(sg::with_parameters(model, weights), points, 1.0 / kPoints);
    return sg::grad(loss, {flat}, {.create_graph = true, .reduce = false})[0];
  };
  return sg::jacobian(gradient, sg::cat(rows));
}

/// Trains a small network, and compares the top of its spectrum with that of a dense solve.
void check_small_network(std::int64_t iterations, sg::World& world) {
  sg::set_default_dtype(sg::DType::Float64);
  const Model model{sg::nn::Linear(2, 8), sg::tanh, sg::nn::Linear(8, 8), sg::tanh,
                    sg::nn::Linear(8, 1)};
  const sg::Parameters parameters = model.parameters();
  sg::shard(parameters, world);

  sg::Generator same_on_all_ranks{1};
  const sg::Tensor points = sg::randn({kPoints, 2}, {.generator = &same_on_all_ranks});
  const auto own_loss = [&] {
    return loss_on(model, points.slice(0, world.rank(), kPoints, world.size()),
                   static_cast<double>(world.size()) / kPoints);
  };
  sg::optim::Adam optimizer(parameters, {.lr = 1e-2});
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    own_loss().backward();
    optimizer.step();
  }

  const sg::Tensor loss = own_loss();
  const std::int64_t size = std::min(iterations, parameters.numel());
  samples::Lanczos lanczos([&](const sg::Parameters& v) { return sg::hvp(loss, parameters, v); },
                           sg::randn_like(parameters), size);
  for (std::int64_t i = 0; i < size; ++i) lanczos.step();
  const std::vector<samples::Eigenvalue> found = lanczos.estimates();
  const std::vector<double> all = samples::dense_eigenvalues(dense_hessian(model, points));
  samples::say(world, "{:>16} {:>16}", "Lanczos", "dense");
  for (std::size_t i = 0; i < std::min<std::size_t>(found.size(), 5); ++i) {
    samples::say(world, "{:16.12f} {:16.12f}", found[i].value, all[i]);
  }
  if (!(std::abs(found[0].value / all[0] - 1) < kTolerance)) {
    throw std::runtime_error("the top eigenvalues differ; take more iterations");
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t iterations = 30;
  samples::SpectrumSettings settings;
  samples::Flags flags("Finds the top of a network's Hessian spectrum with Lanczos's method.");
  flags.integer("--iterations", iterations,
                "Hessian-vector products; with --model the most to take, by default 200");
  settings.declare(flags);

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    settings.check(flags);
    if (settings.model.empty()) return check_small_network(iterations, world);
    print_model_spectrum(flags, settings, flags.given("--iterations") ? iterations : 200, world);
  });
}
