#include "shardgrad/nn/adam.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/nn/optim/hyperparameter.h"

namespace shardgrad::optim {

using namespace detail;

Adam::Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled)
    : decoupled_(decoupled) {
  add(parameters, options);
}

void Adam::add_param_group(const Parameters& parameters, const AdamGroupOptions& options) {
  const AdamOptions first = options_.front();
  const auto& [beta1, beta2] = options.betas;
  add(parameters, {options.lr.value_or(base_lr(0)),
                   {beta1.value_or(first.betas.first), beta2.value_or(first.betas.second)},
                   options.eps.value_or(first.eps),
                   options.weight_decay.value_or(*first.weight_decay)});
}

void Adam::add(const Parameters& parameters, const AdamOptions& options) {
  AdamOptions chosen = options;
  chosen.weight_decay = options.weight_decay.value_or(decoupled_ ? 0.01 : 0);
  check_hyperparameter("the first beta", chosen.betas.first, 1);
  check_hyperparameter("the second beta", chosen.betas.second, 1);
  check_hyperparameter("eps", chosen.eps);
  check_hyperparameter("weight_decay", *chosen.weight_decay);
  add_group(parameters, {chosen.lr,
                         {"exp_avg", "exp_avg_sq"},
                         {{"beta1", chosen.betas.first},
                          {"beta2", chosen.betas.second},
                          {"eps", chosen.eps},
                          {decoupled_ ? "decoupled decay" : "decay", *chosen.weight_decay}}});
  options_.push_back(chosen);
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
  constexpr const char* op = "Adam";
  launch(op,
         {reading(array_of(op, update.gradient)), writing(array_of(op, update.weight)),
          writing(array_of(op, update.state[0])), writing(array_of(op, update.state[1]))},
         [&](const Launch& call) {
           call.backend.adam(call.stream, coefficients, update.weight.numel(), call[0], call[1],
                             call[2], call[3]);
         });
}

}  // namespace shardgrad::optim
