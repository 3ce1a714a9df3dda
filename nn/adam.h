#pragma once

#include "shardgrad/nn/optimizer.h"

namespace shardgrad::optim {

/// Options of `Adam` and `AdamW`.
struct AdamOptions {
  double lr = 1e-3;                             ///< The learning rate.
  std::pair<double, double> betas{0.9, 0.999};  ///< The decays of the two moments.
  double eps = 1e-8;                            ///< Added to the root of the second moment.
  std::optional<double> weight_decay{};         ///< By default 0 in Adam, and 0.01 in AdamW.
};

/// What a further group of `Adam` or `AdamW` has of its own. The rest is the first group's.
struct AdamGroupOptions {
  std::optional<double> lr{};                                       ///< As in `AdamOptions`.
  std::pair<std::optional<double>, std::optional<double>> betas{};  ///< As in `AdamOptions`.
  std::optional<double> eps{};                                      ///< As in `AdamOptions`.
  std::optional<double> weight_decay{};                             ///< As in `AdamOptions`.
};

/// Adam, whose weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  /// Starts with one group.
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, false) {}
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const AdamGroupOptions& options = {});

 private:
  friend class AdamW;
  class Batching;
  Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled);

  std::unique_ptr<detail::Stepper> stepper() const final;
  void apply(const Update& update) const final;

  void add(const Parameters& parameters, const AdamOptions& options);

  bool decoupled_;
  std::vector<AdamOptions> options_;
};

/// Adam whose weight decay shrinks the parameter directly.
class AdamW : public Adam {
 public:
  /// Starts with one group.
  explicit AdamW(const Parameters& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, true) {}
};

}  // namespace shardgrad::optim
