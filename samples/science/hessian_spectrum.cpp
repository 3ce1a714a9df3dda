// The extreme eigenvalues of a trained network's Hessian, by Lanczos's method. Its vectors are
// sharded like the parameters, and no rank ever forms the matrix, except to check the answer.

#include <Eigen/Eigenvalues>

#include "job/job.h"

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

/// The Hessian as seen from a Krylov space, where it is tridiagonal.
Eigen::MatrixXd lanczos(const sg::Tensor& loss, const sg::Parameters& parameters,
                        std::int64_t size) {
  Eigen::MatrixXd t = Eigen::MatrixXd::Zero(size, size);
  std::vector<sg::Parameters> basis;
  sg::Parameters next = sg::randn_like(parameters);
  for (std::int64_t i = 0; i < size; ++i) {
    const auto length = next.norm().item<double>();
    if (length < 1e-12) return t.topLeftCorner(i, i);  // the space is closed under the Hessian
    if (i > 0) t(i, i - 1) = t(i - 1, i) = length;
    next.mul_(1 / length);
    basis.push_back(next);
    next = sg::hvp(loss, parameters, basis.back());
    t(i, i) = next.dot(basis.back()).item<double>();
    // In exact arithmetic the last two would do; rounding would then bring back the others.
    for (int pass = 0; pass < 2; ++pass) {
      for (const sg::Parameters& q : basis) next.add_(q, -next.dot(q).item<double>());
    }
  }
  return t;
}

/// The whole Hessian, from plain copies of the weights on this rank alone.
Eigen::MatrixXd dense_hessian(const Model& model, const sg::Tensor& points) {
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
  const sg::Tensor hessian = sg::jacobian(gradient, sg::cat(rows));
  return Eigen::MatrixXd::Map(hessian.to_vector<double>().data(), hessian.size(0), hessian.size(1));
}

/// In ascending order.
Eigen::VectorXd eigenvalues(const Eigen::MatrixXd& symmetric) {
  return Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>(symmetric, Eigen::EigenvaluesOnly)
      .eigenvalues();
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t iterations = 30;
  samples::Flags flags("Finds the top of a network's Hessian spectrum with Lanczos's method.");
  flags.integer("--iterations", iterations, "Hessian-vector products");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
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

    const Eigen::VectorXd found =
        eigenvalues(lanczos(own_loss(), parameters, std::min(iterations, parameters.numel())));
    const Eigen::VectorXd all = eigenvalues(dense_hessian(model, points));
    samples::say(world, "{:>16} {:>16}", "Lanczos", "dense");
    for (std::int64_t i = 1; i <= std::min<std::int64_t>(found.size(), 5); ++i) {
      samples::say(world, "{:16.12f} {:16.12f}", found(found.size() - i), all(all.size() - i));
    }
    if (!(std::abs(found.maxCoeff() / all.maxCoeff() - 1) < kTolerance)) {
      throw std::runtime_error("the top eigenvalues differ; take more iterations");
    }
  });
}
