#include "shardgrad/nn/adam.h"

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/nn/optim/optimizer_update.h"

namespace shardgrad::optim {

using namespace detail;

Adam::Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled)
    : decoupled_(decoupled) {
  add_group(parameters, options);
}

void Adam::add_param_group(const Parameters& parameters, const AdamGroupOptions& options) {
  const AdamOptions first = options_.front();
  const auto& [beta1, beta2] = options.betas;
  add_group(parameters, {options.lr.value_or(groups_.front().base_lr),
                         {beta1.value_or(first.betas.first), beta2.value_or(first.betas.second)},
                         options.eps.value_or(first.eps),
                         options.weight_decay.value_or(*first.weight_decay)});
}

void Adam::add_group(const Parameters& parameters, const AdamOptions& options) {
  AdamOptions chosen = options;
  chosen.weight_decay = options.weight_decay.value_or(decoupled_ ? 0.01 : 0);
  check_hyperparameter("the first beta", chosen.betas.first, 1);
  check_hyperparameter("the second beta", chosen.betas.second, 1);
  check_hyperparameter("eps", chosen.eps);
  check_hyperparameter("weight_decay", *chosen.weight_decay);
  add(parameters, chosen.lr, {"exp_avg", "exp_avg_sq"});
  options_.push_back(chosen);
}

void Adam::describe(std::size_t group, Meeting& meeting) const {
  const AdamOptions& options = options_[group];
  meeting.with("beta1", options.betas.first).with("beta2", options.betas.second);
  meeting.with("eps", options.eps)
      .with(decoupled_ ? "decoupled decay" : "decay", *options.weight_decay);
}

void Adam::apply(const Update& update) const {
  const AdamOptions& options = options_[update.group];
  const auto [beta1, beta2] = options.betas;
  const auto step = static_cast<double>(update.step);
  const AdamCoefficients coefficients{
      .beta1 = beta1,
      .beta2 = beta2,
      .eps = options.eps,
      .step_size = update.lr / (1 - std::pow(beta1, step)),
      .correction = 1 / std::sqrt(1 - std::pow(beta2, step)),
      .coupled_decay = decoupled_ ? 0 : *options.weight_decay,
      .decay_factor = decoupled_ ? 1 - update.lr * *options.weight_decay : 1};
  launch("Adam",
         {reading(update.gradient), writing(update.weight), writing(update.moments[0]),
          writing(update.moments[1])},
         [&](const Launch& call) {
           call.backend.adam(call.stream, coefficients, update.weight.size(), call[0], call[1],
                             call[2], call[3]);
         });
}

}  // namespace shardgrad::optim
