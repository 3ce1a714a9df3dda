#include "shardgrad/nn/optimizer.h"

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/optimizer_update.h"
#include "shardgrad/nn/optim/trainable.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

void detail::check_hyperparameter(const char* name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  fail("optimizer: {} is {}, and must lie in [0, {})", name, value, limit);
}

namespace optim {
namespace {

constexpr const char* kOp = "optimizer step";

Array local_of(const Tensor& tensor) {
  const Array& array = array_of(kOp, tensor);
  return owners_of(array).local(array);
}

void mark_written(const Tensor& tensor) {
  if (tensor.defined()) owners_of(array_of(kOp, tensor)).written(array_of(kOp, tensor));
}

std::int64_t count_step(const Tensor& steps) {
  const Pins pins(kOp, {writing(array_of(kOp, steps))});
  return ++*reinterpret_cast<std::int64_t*>(pins[0]);
}

}  // namespace

void Optimizer::add(const Parameters& parameters, double lr, std::vector<const char*> moments) {
  check_hyperparameter("lr", lr);
  std::vector<Parameters::Entry> entries(parameters_.begin(), parameters_.end());
  for (const auto& [name, tensor] : parameters) {
    if (!floating_array_of("optimizer", tensor).dense()) {
      fail("optimizer: '{}' is strided; make it contiguous() before it requires a gradient", name);
    }
    // Groups from different models may well repeat a name.
    const bool taken = !groups_.empty() && parameters_.contains(name);
    entries.emplace_back(taken ? text("{}.{}", groups_.size(), name) : name, tensor);
  }
  Parameters all(std::move(entries));
  if (all.size() != parameters_.size() + parameters.size()) {
    fail("optimizer: a parameter of group {} is in the optimizer already", groups_.size());
  }
  check_trainable_together("optimizer", all);
  parameters_ = std::move(all);
  states_.resize(parameters_.size(), {groups_.size(), {}, {}, {}});
  groups_.push_back({lr, lr, std::move(moments)});
}

double Optimizer::lr(std::size_t group) const {
  if (group >= groups_.size()) fail("optimizer: there is no group {} of {}", group, groups_.size());
  return groups_[group].lr;
}

void Optimizer::set_lr(std::size_t group, double lr) {
  this->lr(group);
  check_hyperparameter("lr", lr);
  groups_[group].lr = groups_[group].base_lr = lr;
}

void Optimizer::set_lr(double lr) {
  for (const Group& group : groups_) {
    if (group.base_lr == groups_.front().base_lr) continue;
    fail(
        "set_lr: the groups were given the learning rates {} and {}, which this would make equal; "
        "call set_lr_factor, or set_lr(group, lr)",
        groups_.front().base_lr, group.base_lr);
  }
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(group, lr);
}

void Optimizer::set_lr_factor(double factor) {
  check_hyperparameter("the factor of lr", factor);
  for (Group& group : groups_) group.lr = factor * group.base_lr;
}

void Optimizer::zero_grad() { clear_gradients(parameters_.tensors()); }

void Optimizer::make_state(const std::vector<std::size_t>& wanted) {
  // Built aside, so that running out of memory leaves the optimizer as it was.
  std::vector<std::pair<std::size_t, State>> made;
  for (const std::size_t i : wanted) {
    if (states_[i].steps.defined()) continue;
    made.emplace_back(i, states_[i]);
    made.back().second.steps = wrap(filled({}, 0, DType::Int64, Device::cpu()));
  }
  if (made.empty()) return;

  // Kind 0 is the master copy, and the moments follow.
  for (std::size_t kind = 0; kind <= Update{}.moments.size(); ++kind) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      std::vector<Tensor> models;
      for (const auto& [i, state] : made) {
        const Tensor& parameter = parameters_.begin()[i].second;
        const bool needed = kind == 0 ? parameter.dtype() == DType::BFloat16
                                      : kind <= groups_[state.group].moments.size();
        models.push_back(needed && widened(parameter.dtype()) == dtype ? parameter : Tensor());
      }
      const std::vector<Tensor> tensors = allocate_like(models, dtype);
      for (std::size_t i = 0; i < made.size(); ++i) {
        if (!tensors[i].defined()) continue;
        assign(local_of(tensors[i]), Scalar(0));
        State& state = made[i].second;
        (kind == 0 ? state.master : state.moments.emplace_back()) = tensors[i];
      }
    }
  }
  for (auto& [i, state] : made) states_[i] = std::move(state);
}

void Optimizer::step() {
  if (parameters_.empty()) fail("{}: there are no parameters; does visit() show them?", kOp);
  check_trainable_together(kOp, parameters_);
  Meeting meeting(kOp);
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    describe(group, meeting.with("lr", groups_[group].lr));
  }
  const std::vector<Tensor> parameters = parameters_.tensors();
  meet_on(std::move(meeting), parameters);

  std::vector<std::size_t> moving;
  std::vector<Array> gradients;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Array gradient = settled_gradient(impl_of(kOp, parameters[i]));
    if (!gradient.defined()) continue;
    const State& state = states_[i];
    const Tensor& made = state.moments.empty() ? state.master : state.moments.front();
    if (made.defined() &&
        (made.is_sharded() != gradient.storage->sharded() || made.dtype() != gradient.dtype())) {
      fail("{}: '{}' was sharded or converted after its state was made; make a new optimizer", kOp,
           parameters_.begin()[i].first);
    }
    moving.push_back(i);
    gradients.push_back(std::move(gradient));
  }
  make_state(moving);

  for (std::size_t n = 0; n < moving.size(); ++n) {
    const Tensor& parameter = parameters[moving[n]];
    const State& state = states_[moving[n]];
    Update update{state.group,
                  groups_[state.group].lr,
                  count_step(state.steps),
                  local_of(state.master.defined() ? state.master : parameter),
                  owners_of(gradients[n]).local(gradients[n]),
                  {}};
    for (std::size_t i = 0; i < state.moments.size(); ++i) {
      update.moments[i] = local_of(state.moments[i]);
    }
    if (state.master.defined()) {
      // An element that no longer rounds to its parameter's was written from outside, or is new.
      map<functors::MasterOf>(kOp, update.weight, {update.weight, local_of(parameter)});
    }
    apply(update);
    if (state.master.defined()) assign(local_of(parameter), update.weight);
    mark_written(parameter);
    mark_written(state.master);
    for (const Tensor& moment : state.moments) mark_written(moment);
  }
}

Parameters Optimizer::state_dict() {
  check_trainable_together("optimizer state", parameters_);
  std::vector<std::size_t> wanted;
  Digest digest;
  for (std::size_t i = 0; i < states_.size(); ++i) {
    if (!parameters_.begin()[i].second.requires_grad() && !states_[i].steps.defined()) continue;
    wanted.push_back(i);
    digest.add(i);
  }
  meet_on(Meeting("optimizer state").with("trainable set", digest), parameters_.tensors());
  make_state(wanted);

  std::vector<Parameters::Entry> entries;
  for (const std::size_t i : wanted) {
    const std::string& name = parameters_.begin()[i].first;
    const State& state = states_[i];
    entries.emplace_back(name + ".step", state.steps);
    if (state.master.defined()) entries.emplace_back(name + ".master", state.master);
    for (std::size_t m = 0; m < state.moments.size(); ++m) {
      entries.emplace_back(text("{}.{}", name, groups_[state.group].moments[m]), state.moments[m]);
    }
  }
  return Parameters(std::move(entries));
}

}  // namespace optim
}  // namespace shardgrad
