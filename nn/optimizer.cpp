#include "shardgrad/nn/optimizer.h"

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/optimizer_update.h"
#include "shardgrad/nn/optim/scratch.h"
#include "shardgrad/nn/optim/trainable.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad {

using namespace detail;

void detail::check_hyperparameter(const char* name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  fail("optimizer: {} is {}, and must lie in [0, {})", name, value, limit);
}

namespace optim {
namespace {

constexpr const char* kOp = "optimizer step";

/// This rank's elements, as one row.
Array local_of(const Tensor& tensor) {
  const Array& array = array_of(kOp, tensor);
  return owners_of(array).local(array).flat();
}

void mark_written(const Tensor& tensor) {
  if (tensor.defined()) owners_of(array_of(kOp, tensor)).written(array_of(kOp, tensor));
}

std::int64_t count_step(const Tensor& steps) {
  const Pins pins(kOp, {writing(array_of(kOp, steps))});
  return ++*reinterpret_cast<std::int64_t*>(pins[0]);
}

/// Gives a master the values that were written to its parameter. An element that still rounds to
/// the parameter's keeps its finer digits.
void follow_writes(const Array& master, const Array& parameter, const Scratch& scratch) {
  scratch.in_blocks(parameter, [&](Range block, const Array& unchanged) {
    const Array fine = master.sliced(0, block.begin, block.size());
    const Array coarse = parameter.sliced(0, block.begin, block.size());
    assign(unchanged, fine);
    map<functors::Equal>(kOp, unchanged, {unchanged, coarse});
    map<functors::Where>(kOp, fine, {unchanged, fine, coarse});
  });
}

void check_state_fits(const ParameterState& state, const Array& gradient) {
  const Tensor& made = state.moments.empty() ? state.master : state.moments.front();
  if (!made.defined()) return;
  if (made.is_sharded() != gradient.storage->sharded() || made.dtype() != gradient.dtype()) {
    fail("{}: '{}' was sharded or converted after its state was made; make a new optimizer", kOp,
         state.name);
  }
}

}  // namespace

Optimizer::Optimizer() : state_(std::make_shared<OptimizerState>()) {}

void Optimizer::add(const Parameters& parameters, double lr,
                    const std::vector<const char*>& moments) {
  check_hyperparameter("lr", lr);
  Parameters all = parameters_;
  std::vector<ParameterState> states;
  for (const auto& [name, tensor] : parameters) {
    if (!floating_array_of("optimizer", tensor).dense()) {
      fail("optimizer: '{}' is strided; make it contiguous() before it requires a gradient", name);
    }
    // Groups from different models may well repeat a name.
    const bool taken = parameters_.contains(name);
    states.push_back(
        {taken ? text("{}.{}", groups_.size(), name) : name, tensor, groups_.size(), moments});
    all.add(states.back().name, tensor);
  }
  if (all.size() != parameters_.size() + parameters.size()) {
    fail("optimizer: a parameter of group {} is in the optimizer already", groups_.size());
  }
  check_trainable_together("optimizer", all);
  parameters_ = std::move(all);
  state_->all.insert(state_->all.end(), states.begin(), states.end());
  groups_.push_back({lr, lr});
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

void Optimizer::prepare(const ParameterState& state, Scratch& scratch) const {
  const TensorImpl& impl = impl_of(kOp, state.parameter);
  const Array& array = impl.array;
  if (!impl.sharded_leaf) {
    if (!impl.grad.defined()) return;
    warn_of_unsharded_step(kOp, text("'{}'", state.name));
    secure_for_write(kOp, array);
  }
  const std::int64_t elements = owners_of(array).range(array).size();
  if (needs_scratch(state.group)) scratch.reserve(elements, widened(array.dtype()), array.device());
  if (array.dtype() == DType::BFloat16 && state.written_outside()) {
    scratch.reserve(elements, array.dtype(), array.device());
  }
}

void Optimizer::move(ParameterState& state, const Array& gradient, const Scratch& scratch) const {
  const bool mastered = state.master.defined();
  const Array parameter = local_of(state.parameter);
  const Array weight = mastered ? local_of(state.master) : parameter;
  if (mastered && state.written_outside()) follow_writes(weight, parameter, scratch);

  const std::int64_t step = count_step(state.steps);
  const auto apply_to = [&](Range block, const Array& room) {
    const auto part = [&](const Array& row) { return row.sliced(0, block.begin, block.size()); };
    Update update{state.group,
                  groups_[state.group].lr,
                  step,
                  part(weight),
                  part(owners_of(gradient).local(gradient).flat()),
                  {},
                  room};
    for (std::size_t i = 0; i < state.moments.size(); ++i) {
      update.moments[i] = part(local_of(state.moments[i]));
    }
    apply(update);
  };
  needs_scratch(state.group) ? scratch.in_blocks(weight, apply_to)
                             : apply_to({0, weight.size()}, {});

  if (mastered) assign(parameter, weight);
  mark_written(state.parameter);
  mark_written(state.master);
  for (const Tensor& moment : state.moments) mark_written(moment);
  if (mastered) state.stepped = state.versions();
}

void Optimizer::step() {
  if (parameters_.empty()) fail("{}: there are no parameters; does visit() show them?", kOp);
  check_trainable_together(kOp, parameters_);
  Meeting meeting(kOp);
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    describe(group, meeting.with("lr", groups_[group].lr));
  }
  const std::vector<Tensor> parameters = parameters_.tensors();
  Owners& owners = common_owners(kOp, parameters);
  std::vector<ParameterState>& states = state_->all;
  Scratch scratch;
  owners.prepare(meeting, [&] {
    for (const ParameterState& state : states) prepare(state, scratch);
  });
  meet_on(std::move(meeting), parameters);

  std::vector<std::size_t> moving;
  std::vector<Array> gradients;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Array gradient = settled_gradient(impl_of(kOp, parameters[i]));
    if (!gradient.defined()) continue;
    check_state_fits(states[i], gradient);
    moving.push_back(i);
    gradients.push_back(std::move(gradient));
  }
  state_->make(moving);
  owners.commit([&] {
    for (std::size_t n = 0; n < moving.size(); ++n) move(states[moving[n]], gradients[n], scratch);
  });
}

Parameters Optimizer::state_dict() {
  check_trainable_together("optimizer state", parameters_);
  return state_->state_dict();
}

}  // namespace optim
}  // namespace shardgrad
