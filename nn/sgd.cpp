#include "shardgrad/nn/sgd.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/stepper.h"

namespace shardgrad::optim {

using namespace detail;

namespace {

bool needs_scratch(const SGDOptions& options) {
  return options.weight_decay != 0 || options.nesterov;
}

class SGDStepper final : public KernelStepper {
 public:
  explicit SGDStepper(std::span<const SGDOptions> groups) : groups_(groups) {}

 private:
  void reserve(const ParameterState& state, std::int64_t length) override {
    if (!needs_scratch(groups_[state.group])) return;
    blocks_.reserve(length, {widened(state.parameter.dtype())}, state.parameter.device());
  }

  std::span<const SGDOptions> groups_;
};

}  // namespace

SGD::SGD(const Parameters& parameters, const SGDOptions& options) { add(parameters, options); }

void SGD::add_param_group(const Parameters& parameters, const SGDGroupOptions& options) {
  const SGDOptions first = options_.front();
  add(parameters, {options.lr.value_or(base_lr(0)), options.momentum.value_or(first.momentum),
                   options.dampening.value_or(first.dampening),
                   options.weight_decay.value_or(first.weight_decay),
                   options.nesterov.value_or(first.nesterov)});
}

void SGD::add(const Parameters& parameters, const SGDOptions& options) {
  check_hyperparameter("momentum", options.momentum);
  check_hyperparameter("dampening", options.dampening);
  check_hyperparameter("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD: Nesterov's method needs a momentum and no dampening");
  }
  Group group{.lr = options.lr,
              .options = {{"momentum", options.momentum},
                          {"dampening", options.dampening},
                          {"weight_decay", options.weight_decay},
                          {"nesterov", options.nesterov ? 1 : 0}}};
  if (options.momentum != 0) group.state.emplace_back("momentum_buffer");
  add_group(parameters, std::move(group));
  options_.push_back(options);
}

std::unique_ptr<Stepper> SGD::stepper() const { return std::make_unique<SGDStepper>(options_); }

void SGD::apply(const Update& update) const {
  const Number decay = update.option("weight_decay");
  const Number momentum = update.option("momentum");
  const bool nesterov = options_[update.group].nesterov;
  // A step gives it the gradient itself, and has reserved room for one copy.
  Tensor direction = !decay.is_zero() || nesterov ? update.gradient.clone() : update.gradient;
  if (!decay.is_zero()) direction.add_(update.weight, decay);
  if (!update.state.empty()) {
    const Number share = update.step == 1 ? Number(1) : 1 - update.option("dampening");
    const Tensor velocity = update.state[0].mul_(momentum).add_(direction, share);
    direction = nesterov ? direction.add_(velocity, momentum) : velocity;
  } else if (!momentum.is_zero()) {
    fail("SGD: it keeps no velocity for a momentum; make it with one that is not 0");
  }
  update.weight.add_(direction, -update.lr);
}

}  // namespace shardgrad::optim
