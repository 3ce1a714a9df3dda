#include "shardgrad/nn/rmsprop.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/runtime/reporting/fail.h"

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
  const Number alpha = update.option("alpha");
  const Tensor& g = update.gradient;
  if (const Number decay = update.option("weight_decay"); !decay.is_zero()) {
    g.add_(update.weight, decay);
  }
  Tensor spread = update.state[0].lerp_(square(g), 1 - alpha);
  if (options.centered) {
    // For a steady gradient, rounding can take the difference below 0.
    spread = (spread - square(update.state[1].lerp_(g, 1 - alpha))).clamp_(0);
  }
  Tensor direction = g.div_(sqrt(spread).add_(update.option("eps")));
  const Number momentum = update.option("momentum");
  if (options.momentum != 0) {
    direction = update.state.back().mul_(momentum).add_(direction);
  } else if (!momentum.is_zero()) {
    detail::fail("RMSprop: it keeps no velocity for a momentum; make it with one that is not 0");
  }
  update.weight.add_(direction, -update.lr);
}

}  // namespace shardgrad::optim
