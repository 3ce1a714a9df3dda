#pragma once

#include "shardgrad/nn/optimizer.h"

namespace shardgrad::optim {

/// Options of `Lion`.
struct LionOptions {
  double lr = 1e-4;                            ///< The learning rate.
  std::pair<double, double> betas{0.9, 0.99};  ///< The decays of the direction and of the momentum.
  double weight_decay = 0;                     ///< Shrinks the parameter directly, as in AdamW.
};

/// What a further group of `Lion` has of its own. The rest is the first group's.
struct LionGroupOptions {
  std::optional<double> lr{};                                       ///< As in `LionOptions`.
  std::pair<std::optional<double>, std::optional<double>> betas{};  ///< As in `LionOptions`.
  std::optional<double> weight_decay{};                             ///< As in `LionOptions`.
};

/// Lion (Chen and others, 2023), which moves every element by the learning rate, in the direction
/// of its momentum. It keeps half the state of Adam, and wants a rate 3 to 10 times lower.
class Lion : public Optimizer {
 public:
  /// Starts with one group.
  explicit Lion(const Parameters& parameters, const LionOptions& options = {});
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const LionGroupOptions& options = {});

 private:
  void apply(const Update& update) const final;

  void add(const Parameters& parameters, const LionOptions& options);

  std::vector<LionOptions> options_;
};

}  // namespace shardgrad::optim
