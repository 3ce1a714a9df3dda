#include "shardgrad/nn/sgd.h"

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/optimizer_update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::optim {

using namespace detail;

SGD::SGD(const Parameters& parameters, const SGDOptions& options) {
  add_group(parameters, options);
}

void SGD::add_param_group(const Parameters& parameters, const SGDGroupOptions& options) {
  const SGDOptions first = options_.front();
  add_group(parameters,
            {options.lr.value_or(groups_.front().base_lr),
             options.momentum.value_or(first.momentum), options.dampening.value_or(first.dampening),
             options.weight_decay.value_or(first.weight_decay),
             options.nesterov.value_or(first.nesterov)});
}

void SGD::add_group(const Parameters& parameters, const SGDOptions& options) {
  check_hyperparameter("momentum", options.momentum);
  check_hyperparameter("dampening", options.dampening);
  check_hyperparameter("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD: Nesterov's method needs a momentum and no dampening");
  }
  add(parameters, options.lr,
      options.momentum == 0 ? std::vector<const char*>{} : std::vector{"momentum_buffer"});
  options_.push_back(options);
}

void SGD::describe(std::size_t group, Meeting& meeting) const {
  const SGDOptions& options = options_[group];
  meeting.with("momentum", options.momentum).with("dampening", options.dampening);
  meeting.with("weight_decay", options.weight_decay).with("nesterov", options.nesterov ? 1 : 0);
}

bool SGD::needs_scratch(std::size_t group) const {
  return options_[group].weight_decay != 0 || options_[group].nesterov;
}

void SGD::apply(const Update& update) const {
  const SGDOptions& options = options_[update.group];
  const auto add_scaled = [](const Array& out, const Array& a, double alpha, const Array& b) {
    map<functors::AddScaled>("SGD", out, {a, b, Scalar(alpha)});
    return out;
  };
  const Array& weight = update.weight;

  Array direction = update.gradient;
  if (options.weight_decay != 0) {
    direction = add_scaled(update.scratch, direction, options.weight_decay, weight);
  }
  if (options.momentum != 0) {
    const Array& velocity = update.moments[0];
    map<functors::Mul>("SGD", velocity, {velocity, Scalar(options.momentum)});
    add_scaled(velocity, velocity, update.step == 1 ? 1 : 1 - options.dampening, direction);
    direction = options.nesterov ? add_scaled(update.scratch, direction, options.momentum, velocity)
                                 : velocity;
  }
  add_scaled(weight, weight, -update.lr, direction);
}

}  // namespace shardgrad::optim
