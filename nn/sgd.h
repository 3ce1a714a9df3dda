#pragma once

#include "shardgrad/nn/optimizer.h"

namespace shardgrad::optim {

/// Options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;         ///< The learning rate.
  double momentum = 0;      ///< The decay of the velocity; 0 keeps none.
  double dampening = 0;     ///< The share of each later gradient that the velocity ignores.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  bool nesterov = false;    ///< Looks ahead along the velocity.
};

/// What a further group of `SGD` has of its own. The rest is the first group's.
struct SGDGroupOptions {
  std::optional<double> lr{};            ///< As in `SGDOptions`.
  std::optional<double> momentum{};      ///< As in `SGDOptions`.
  std::optional<double> dampening{};     ///< As in `SGDOptions`.
  std::optional<double> weight_decay{};  ///< As in `SGDOptions`.
  std::optional<bool> nesterov{};        ///< As in `SGDOptions`.
};

/// Stochastic gradient descent.
class SGD : public Optimizer {
 public:
  /// Starts with one group.
  explicit SGD(const Parameters& parameters, const SGDOptions& options = {});
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const SGDGroupOptions& options = {});

 private:
  std::unique_ptr<detail::Stepper> stepper() const final;
  void apply(const Update& update) const final;

  void add(const Parameters& parameters, const SGDOptions& options);

  std::vector<SGDOptions> options_;
};

}  // namespace shardgrad::optim
