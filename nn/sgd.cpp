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
    blocks_.reserve(length, widened(state.parameter.dtype()), state.parameter.device());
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
  const SGDOptions& options = options_[update.group];
  const auto add_scaled = [](const Array& out, const Array& a, double alpha, const Array& b) {
    map<functors::AddScaled>("SGD", out, {a, b, Scalar(alpha)});
    return out;
  };
  const Array& weight = array_of("SGD", update.weight);
  const Array scratch = needs_scratch(options)
                            ? Array::empty("SGD", weight.shape, weight.dtype(), weight.device())
                            : Array();

  Array direction = array_of("SGD", update.gradient);
  if (options.weight_decay != 0) {
    direction = add_scaled(scratch, direction, options.weight_decay, weight);
  }
  if (options.momentum != 0) {
    const Array& velocity = array_of("SGD", update.state[0]);
    map<functors::Mul>("SGD", velocity, {velocity, Scalar(options.momentum)});
    add_scaled(velocity, velocity, update.step == 1 ? 1 : 1 - options.dampening, direction);
    direction =
        options.nesterov ? add_scaled(scratch, direction, options.momentum, velocity) : velocity;
  }
  add_scaled(weight, weight, -update.lr, direction);
}

}  // namespace shardgrad::optim
