#include "shardgrad/nn/lion.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/nn/optim/hyperparameter.h"

namespace shardgrad::optim {

using detail::check_hyperparameter;

Lion::Lion(const Parameters& parameters, const LionOptions& options) { add(parameters, options); }

void Lion::add_param_group(const Parameters& parameters, const LionGroupOptions& options) {
  const LionOptions first = options_.front();
  add(parameters, {options.lr.value_or(base_lr(0)),
                   {options.betas.first.value_or(first.betas.first),
                    options.betas.second.value_or(first.betas.second)},
                   options.weight_decay.value_or(first.weight_decay)});
}

void Lion::add(const Parameters& parameters, const LionOptions& options) {
  const auto [beta1, beta2] = options.betas;
  check_hyperparameter("the first beta", beta1, 1);
  check_hyperparameter("the second beta", beta2, 1);
  check_hyperparameter("weight_decay", options.weight_decay);
  add_group(parameters,
            {options.lr,
             {"exp_avg"},
             {{"beta1", beta1}, {"beta2", beta2}, {"weight_decay", options.weight_decay}}});
  options_.push_back(options);
}

void Lion::apply(const Update& update) const {
  const Tensor& momentum = update.state[0];
  const Tensor direction =
      sign(momentum.clone().lerp_(update.gradient, 1 - update.option("beta1")));
  if (const Number decay = update.option("weight_decay"); !decay.is_zero()) {
    update.weight.mul_(1 - update.lr * decay);
  }
  update.weight.add_(direction, -update.lr);
  momentum.lerp_(update.gradient, 1 - update.option("beta2"));
}

}  // namespace shardgrad::optim
