#pragma once

#include <functional>

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::detail {
struct Curvature;
class StoredCurvature;
}  // namespace shardgrad::detail

namespace shardgrad::optim {

/// How `LBFGS` chooses the length of a step.
enum class LineSearch : std::uint8_t { None, StrongWolfe };

/// Options of `LBFGS`.
struct LBFGSOptions {
  double lr = 1;                   ///< The length of a step, or of the line search's first try.
  int max_iter = 20;               ///< The most iterations in one `step`.
  std::optional<int> max_eval{};   ///< The most calls of the closure; by default 1.25 `max_iter`.
  double tolerance_grad = 1e-7;    ///< Stops when no element of the gradient is larger.
  double tolerance_change = 1e-9;  ///< Stops when the loss or the parameters change by less.
  int history_size = 100;          ///< How many past steps shape the next; each is two vectors.
  LineSearch line_search_fn = LineSearch::None;  ///< Without one, the loss may rise.
};

/// Limited-memory BFGS, for a smooth loss on a fixed batch. Its history is sharded as the
/// parameters are, and it minimises the mean of the ranks' losses.
///
///     optimizer.step([&] {
///       sg::Tensor loss = sg::mse_loss(model(x), y);
///       loss.backward();
///       return loss;
///     });
class LBFGS {
 public:
  /// The parameters are float32 or float64. Frozen ones are left alone.
  explicit LBFGS(Parameters parameters, const LBFGSOptions& options = {});

  /// Runs up to `max_iter` iterations, and gives the closure's first result. The closure runs the
  /// backward pass and gives this rank's loss; gradients are cleared before each call.
  /// A meeting if the parameters are sharded, in which every rank calls it equally often.
  Tensor step(const std::function<Tensor()>& closure);

  /// The history, without the options, for `save` and `load`. The set lists only some counts, and
  /// those two find the rest, of which there may be more or less by then. Copies of the optimizer
  /// that are made from now on share it.
  Parameters state_dict();

 private:
  Parameters trained() const;
  Tensor iterate(detail::Curvature& curvature, const std::function<Tensor()>& closure) const;

  Parameters parameters_;
  LBFGSOptions options_;
  /// The history is in the first until `state_dict` moves it to the second.
  std::shared_ptr<const detail::Curvature> curvature_;
  std::shared_ptr<detail::StoredCurvature> stored_;
};

}  // namespace shardgrad::optim
