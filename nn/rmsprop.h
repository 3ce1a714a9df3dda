#pragma once

#include "shardgrad/nn/optimizer.h"

namespace shardgrad::optim {

/// Options of `RMSprop`.
struct RMSpropOptions {
  double lr = 1e-2;         ///< The learning rate.
  double alpha = 0.99;      ///< The decay of the mean square.
  double eps = 1e-8;        ///< Added to its root.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  double momentum = 0;      ///< The decay of the velocity; 0 keeps none.
  bool centered = false;    ///< Uses the variance in place of the mean square.
};

/// What a further group of `RMSprop` has of its own. The rest is the first group's.
struct RMSpropGroupOptions {
  std::optional<double> lr{};            ///< As in `RMSpropOptions`.
  std::optional<double> alpha{};         ///< As in `RMSpropOptions`.
  std::optional<double> eps{};           ///< As in `RMSpropOptions`.
  std::optional<double> weight_decay{};  ///< As in `RMSpropOptions`.
  std::optional<double> momentum{};      ///< As in `RMSpropOptions`.
  std::optional<bool> centered{};        ///< As in `RMSpropOptions`.
};

/// RMSprop, which divides each gradient by the root of its running mean square.
class RMSprop : public Optimizer {
 public:
  /// Starts with one group.
  explicit RMSprop(const Parameters& parameters, const RMSpropOptions& options = {});
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const RMSpropGroupOptions& options = {});

 private:
  void apply(const Update& update) const final;

  void add(const Parameters& parameters, const RMSpropOptions& options);

  std::vector<RMSpropOptions> options_;
};

}  // namespace shardgrad::optim
