#include "shardgrad/nn/rmsprop.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/nn/optim/hyperparameter.h"

namespace shardgrad::optim {

using detail::check_hyperparameter;

RMSprop::RMSprop(const Parameters& parameters, const RMSpropOptions& options) {
  add(parameters, options);
}

void RMSprop::add_param_group(const Parameters& parameters, const RMSpropGroupOptions& options) {
  const RMSpropOptions first = options_.front();
  add(parameters,
      {options.lr.value_or(base_lr(0)), options.alpha.value_or(first.alpha),
       options.eps.value_or(first.eps), options.weight_decay.value_or(first.weight_decay),
       options.momentum.value_or(first.momentum), options.centered.value_or(first.centered)});
}

void RMSprop::add(const Parameters& parameters, const RMSpropOptions& options) {
  check_hyperparameter("alpha", options.alpha, 1);
  check_hyperparameter("eps", options.eps);
  check_hyperparameter("weight_decay", options.weight_decay);
  check_hyperparameter("momentum", options.momentum);
  std::vector<std::string> state;
  state.emplace_back("square_avg");
  if (options.centered) state.emplace_back("grad_avg");
  if (options.momentum != 0) state.emplace_back("momentum_buffer");
  add_group(parameters, {options.lr,
                         state,
                         {{"alpha", options.alpha},
                          {"eps", options.eps},
                          {"weight_decay", options.weight_decay},
                          {"momentum", options.momentum},
                          {"centered", options.centered ? 1 : 0}}});
  options_.push_back(options);
}

void RMSprop::apply(const Update& update) const {
  const RMSpropOptions& options = options_[update.group];
  const Tensor& g = update.gradient;
  if (options.weight_decay != 0) g.add_(update.weight, options.weight_decay);
  Tensor spread = update.state[0].lerp_(square(g), 1 - options.alpha);
  if (options.centered) {
    // For a steady gradient, rounding can take the difference below 0.
    spread = (spread - square(update.state[1].lerp_(g, 1 - options.alpha))).clamp_(0);
  }
  Tensor direction = g.div_(sqrt(spread).add_(options.eps));
  if (options.momentum != 0) direction = update.state.back().mul_(options.momentum).add_(direction);
  update.weight.add_(direction, -update.lr);
}

}  // namespace shardgrad::optim
