#include "shardgrad/nn/optimizer.h"

#include <set>

#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/stepper.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace optim {
namespace {

void check_state_names(const std::vector<std::string>& names) {
  std::set<std::string_view> taken{"", "step", "master"};
  for (const std::string& name : names) {
    if (!taken.insert(name).second) {
      fail("optimizer: its state cannot be called '{}', which is empty, twice there or its own",
           name);
    }
  }
}

}  // namespace

Optimizer::Optimizer() : state_(std::make_shared<OptimizerState>()) {}

void Optimizer::add_group(const Parameters& parameters, Group group) {
  check_hyperparameter("lr", group.lr);
  check_state_names(group.state);
  check_trainable_together("optimizer", parameters);
  Parameters named;
  for (const auto& [name, tensor] : parameters) {
    if (!floating_array_of("optimizer", tensor).dense()) {
      fail("optimizer: '{}' is strided; make it contiguous() before it requires a gradient", name);
    }
    if (state_->members.contains(TensorAccess::impl(tensor).get())) {
      fail("optimizer: a parameter of group {} is in the optimizer already", groups_.size());
    }
    // Groups from different models may well repeat a name.
    named.add(parameters_.contains(name) ? text("{}.{}", groups_.size(), name) : name, tensor);
  }
  parameters_.add("", named);
  for (const auto& [name, tensor] : std::as_const(named)) {
    state_->members.insert(TensorAccess::impl(tensor).get());
    state_->all.push_back({name, tensor, groups_.size(), group.state});
  }
  base_lrs_.push_back(group.lr);
  groups_.push_back(std::move(group));
}

double Optimizer::lr(std::size_t group) const {
  if (this_thread.rewriter != nullptr) {
    fail("unroll: the rule calls lr(); read u.lr, which is the step's own");
  }
  if (group >= groups_.size()) fail("optimizer: there is no group {} of {}", group, groups_.size());
  return groups_[group].lr;
}

double Optimizer::base_lr(std::size_t group) const {
  lr(group);
  return base_lrs_[group];
}

void Optimizer::set_lr(std::size_t group, double lr) {
  this->lr(group);
  check_hyperparameter("lr", lr);
  groups_[group].lr = base_lrs_[group] = lr;
}

void Optimizer::set_lr(double lr) {
  for (const double given : base_lrs_) {
    if (given == base_lrs_.front()) continue;
    fail(
        "set_lr: the groups were given the learning rates {} and {}, which this would make equal; "
        "call set_lr_factor, or set_lr(group, lr)",
        base_lrs_.front(), given);
  }
  for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(group, lr);
}

void Optimizer::set_lr_factor(double factor) {
  check_hyperparameter("the factor of lr", factor);
  for (std::size_t i = 0; i < groups_.size(); ++i) groups_[i].lr = factor * base_lrs_[i];
}

void Optimizer::zero_grad() { clear_gradients(parameters_.tensors()); }

std::unique_ptr<Stepper> Optimizer::stepper() const { return std::make_unique<Stepper>(); }

void Optimizer::step() {
  if (parameters_.empty()) {
    fail("{}: there are no parameters; does visit() show them?", kOptimizerStep);
  }
  Meeting meeting(kOptimizerStep);
  for (const Group& group : groups_) {
    meeting.with("lr", group.lr);
    for (const auto& [name, value] : group.options) meeting.with(name.c_str(), value);
  }
  const auto rule = [&](const Move& move, std::span<const Array> block) {
    const std::size_t group = move.state->group;
    Update update{group, lr(group), move.step, wrap(block.front()), wrap(block.back()), {}};
    update.option = [this, group](std::string_view name) {
      return groups_[group].options[position_of_option(groups_[group].options, name)].second;
    };
    for (const Array& moment : block.subspan(1, block.size() - 2)) {
      update.state.push_back(wrap(moment));
    }
    apply(update);
  };
  stepper()->step(std::move(meeting), parameters_, *state_, rule);
}

Parameters Optimizer::state_dict() {
  checked_by_all("optimizer state", parameters_.tensors(),
                 [&] { check_trainable_together("optimizer state", parameters_); });
  return state_->state_dict();
}

}  // namespace optim
}  // namespace shardgrad
