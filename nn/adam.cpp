#include "shardgrad/nn/adam.h"

#include <map>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/interface/batched.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::optim {

using namespace detail;

namespace {

constexpr const char* kAdam = "Adam";

AdamCoefficients coefficients_of(const AdamOptions& options, bool decoupled, double lr,
                                 std::int64_t step) {
  const auto [beta1, beta2] = options.betas;
  return {.beta1 = beta1,
          .beta2 = beta2,
          .eps = options.eps,
          .step_size = lr / (1 - std::pow(beta1, step)),
          .correction = 1 / std::sqrt(1 - std::pow(beta2, step)),
          .coupled_decay = decoupled ? 0 : *options.weight_decay,
          .decay_factor = decoupled ? 1 - lr * *options.weight_decay : 1};
}

}  // namespace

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
  const AdamCoefficients coefficients =
      coefficients_of(options_[update.group], decoupled_, update.lr, update.step);
  launch(kAdam,
         {reading(array_of(kAdam, update.gradient)), writing(array_of(kAdam, update.weight)),
          writing(array_of(kAdam, update.state[0])), writing(array_of(kAdam, update.state[1]))},
         [&](const Launch& call) {
           call.backend.adam(call.stream, coefficients, update.weight.numel(), call[0], call[1],
                             call[2], call[3]);
         });
}

bool Adam::applies_together(Device device) const { return backend(device).batched() != nullptr; }

void Adam::apply_together(const std::vector<Whole>& wholes) const {
  // Parameters share a launch if they have one group, step, dtype and GPU.
  std::map<std::tuple<std::size_t, std::int64_t, DType, int>, std::vector<AdamPart>> batches;
  for (const auto& [update, rounded] : wholes) {
    const Array& weight = array_of(kAdam, update.weight);
    const Pins pins(
        kAdam, {reading(array_of(kAdam, update.gradient)), writing(weight),
                writing(array_of(kAdam, update.state[0])),
                writing(array_of(kAdam, update.state[1])), writing(optional_array_of(rounded))});
    if (weight.size() == 0) continue;
    batches[{update.group, update.step, weight.dtype(), weight.device().index}].push_back(
        {weight.size(), pins[0], pins[1], pins[2], pins[3], pins[4]});
  }
  for (const auto& [key, parts] : batches) {
    const auto [group, step, dtype, gpu] = key;
    const Device device = Device::cuda(gpu);
    const Computing computing("kernel", kAdam);
    backend(device).batched()->adam_parts(
        {device}, dtype, coefficients_of(options_[group], decoupled_, lr(group), step), parts);
  }
}

}  // namespace shardgrad::optim
