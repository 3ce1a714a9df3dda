#include "shardgrad/nn/adam.h"

#include <deque>
#include <map>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/stepper.h"
#include "shardgrad/runtime/memory/offloaded.h"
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
                          {"weight_decay", *chosen.weight_decay},
                          {"decoupled", decoupled_ ? 1 : 0}}});
  options_.push_back(chosen);
}

void Adam::apply(const Update& update) const {
  const Number beta1 = update.option("beta1");
  const Number beta2 = update.option("beta2");
  const Tensor& g = update.gradient;
  if (const Number decay = update.option("weight_decay"); !decay.is_zero()) {
    decoupled_ ? update.weight.mul_(1 - update.lr * decay) : g.add_(update.weight, decay);
  }
  const Tensor mean = update.state[0].lerp_(g, 1 - beta1);
  const Tensor spread = sqrt(update.state[1].lerp_(square(g), 1 - beta2));
  update.weight.add_(mean / (spread / sqrt(1 - pow(beta2, update.step)) + update.option("eps")),
                     -update.lr / (1 - pow(beta1, update.step)));
}

/// Takes a step by a kernel that does what the rule does. Where a launch is dear, parameters of one
/// group, step, dtype and device share one.
class Adam::Batching final : public KernelStepper {
 public:
  explicit Batching(const Adam& adam) : adam_(adam) {}

 private:
  AdamCoefficients coefficients(const Move& move) const {
    const std::size_t group = move.state->group;
    return coefficients_of(adam_.options_[group], adam_.decoupled_, adam_.lr(group), move.step);
  }

  void commit(std::span<const Move> moves, Rule /*rule*/) override {
    const auto rule = [this](const Move& move, std::span<const Array> block) {
      launch(kAdam, {reading(block[3]), writing(block[0]), writing(block[1]), writing(block[2])},
             [&](const Launch& call) {
               const AdamPart part{block[0].size(), call[0].data, call[1].data, call[2].data,
                                   call[3].data};
               call.backend.adam(call.stream, call[1].dtype, coefficients(move), {&part, 1});
             });
    };
    std::map<std::tuple<std::size_t, std::int64_t, DType, int>, std::vector<const Move*>> batches;
    for (const Move& move : moves) {
      const Device device = move.gradient.device();
      if (!traits(device).batches ||
          on_disk(owners_of(move.gradient).local(move.gradient)) != nullptr) {
        KernelStepper::commit({&move, 1}, rule);
      } else {
        batches[{move.state->group, move.step, move.gradient.dtype(), device.index}].push_back(
            &move);
      }
    }
    for (const auto& [key, batch] : batches) launch_together(batch);
  }

  void launch_together(const std::vector<const Move*>& batch) {
    std::deque<Blocks::Rows> all;
    std::deque<Pins> held;
    std::vector<AdamPart> parts;
    for (const Move* move : batch) {
      const Blocks::Rows& rows = all.emplace_back(rows_of(*move));
      const bool mastered = move->state->master.defined();
      if (mastered && move->state->written_outside()) blocks_.perform_trusted(rows, &follow_writes);
      const auto own = std::span(rows.arrays).last<4>();
      const Array none;
      const Pins& pins = held.emplace_back(
          kAdam, std::array{reading(own[3]), writing(own[0]), writing(own[1]), writing(own[2]),
                            writing(mastered ? rows.arrays[0] : none)});
      if (own[0].size() > 0) {
        parts.push_back({own[0].size(), pins[0], pins[1], pins[2], pins[3], pins[4]});
      }
    }
    if (parts.empty()) return;
    const Move& first = *batch.front();

    const Device device = first.gradient.device();
    const Computing computing("kernel", kAdam);
    backend(device).adam({device}, first.gradient.dtype(), coefficients(first), parts);
  }

  const Adam& adam_;
};

std::unique_ptr<Stepper> Adam::stepper() const { return std::make_unique<Batching>(*this); }

}  // namespace shardgrad::optim
