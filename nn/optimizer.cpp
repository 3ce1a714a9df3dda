#include "shardgrad/nn/optimizer.h"

#include <set>

#include "shardgrad/autograd/recompute/run.h"
#include "shardgrad/autograd/state/blocks.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/nn/optim/hyperparameter.h"
#include "shardgrad/nn/optim/state.h"
#include "shardgrad/nn/optim/trainable.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace optim {
namespace {

constexpr const char* kOptimizerStep = "optimizer step";

/// This rank's elements, as one row.
Array local_of(const Array& array) { return owners_of(array).local(array).flat(); }
Array local_of(const Tensor& tensor) { return local_of(array_of(kOptimizerStep, tensor)); }

void mark_written(const Tensor& tensor) {
  if (!tensor.defined()) return;
  const Array& array = array_of(kOptimizerStep, tensor);
  owners_of(array).written(array);
}

/// The number of the parameter's next step, which is counted if it is `taken`.
std::int64_t next_step(const Tensor& steps, bool taken) {
  const Pins pins(kOptimizerStep,
                  {{&array_of(kOptimizerStep, steps), taken ? Access::Write : Access::Read}});
  auto& count = *reinterpret_cast<std::int64_t*>(pins[0]);
  return taken ? ++count : count + 1;
}

/// Gives a master the values that were written to its parameter. An element that still rounds to
/// the parameter's keeps its finer digits.
void follow_writes(const Array& master, const Array& parameter) {
  const Array unchanged = copied(master, parameter.dtype());
  map<functors::Equal>(kOptimizerStep, unchanged, {unchanged, parameter});
  map<functors::Where>(kOptimizerStep, master, {unchanged, master, parameter});
}

void check_state_names(const std::vector<std::string>& names) {
  std::set<std::string_view> taken{"", "step", "master"};
  for (const std::string& name : names) {
    if (!taken.insert(name).second) {
      fail("optimizer: its state cannot be called '{}', which is empty, twice there or its own",
           name);
    }
  }
}

void check_state_fits(const ParameterState& state, const Array& gradient) {
  const Tensor& made = state.moments.empty() ? state.master : state.moments.front();
  if (!made.defined()) return;
  if (made.is_sharded() != gradient.storage->sharded() || made.dtype() != gradient.dtype()) {
    fail("{}: '{}' was sharded or converted after its state was made; make a new optimizer",
         kOptimizerStep, state.name);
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

void Optimizer::prepare(Blocks& blocks) const {
  for (const ParameterState& state : state_->all) {
    const TensorImpl& impl = impl_of(kOptimizerStep, state.parameter);
    const Array& array = impl.array;
    if (!impl.sharded_leaf) {
      if (!impl.grad.defined()) continue;
      refuse_unsharded_step(kOptimizerStep, text("'{}'", state.name));
      secure_for_write(kOptimizerStep, array);
    }
    const std::int64_t length = owners_of(array).range(array).size();
    if (needs_scratch(state.group)) blocks.reserve(length, widened(array.dtype()), array.device());
    if (array.dtype() == DType::BFloat16 && state.written_outside()) {
      blocks.reserve(length, array.dtype(), array.device());
    }
  }
}

std::vector<Move> Optimizer::moves() const {
  std::vector<Move> all;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < state_->all.size(); ++i) {
    ParameterState& state = state_->all[i];
    Array gradient = settled_gradient(impl_of(kOptimizerStep, state.parameter));
    if (!gradient.defined()) continue;
    check_state_fits(state, gradient);
    positions.push_back(i);
    all.push_back({&state, std::move(gradient)});
  }
  state_->make(positions);
  return all;
}

void Optimizer::run(const Move& move, Blocks& blocks, std::vector<Whole>* wholes) const {
  const bool rehearsal = wholes == nullptr;
  const ParameterState& state = *move.state;
  const bool mastered = state.master.defined();
  const bool follows = mastered && state.written_outside();
  Blocks::Rows rows{{local_of(state.parameter)}};
  rows.are_of(array_of(kOptimizerStep, state.parameter));
  if (mastered) rows.arrays.push_back(local_of(state.master));
  for (const Tensor& moment : state.moments) rows.arrays.push_back(local_of(moment));
  rows.targets = rows.arrays.size();
  if (move.direction.defined()) rows.arrays.push_back(local_of(move.direction));
  rows.arrays.push_back(local_of(move.gradient));

  const std::int64_t step = next_step(state.steps, !rehearsal);
  const auto follow = [&](std::span<const Array> block) { follow_writes(block[1], block[0]); };
  const auto update_of = [&](std::span<const Array> block) {
    const std::span<const Array> own = block.subspan(mastered ? 1 : 0);
    Update update{state.group,       groups_[state.group].lr, step,
                  wrap(own.front()), wrap(own.back()),        {}};
    for (const Array& moment : own.subspan(1, own.size() - 2)) update.state.push_back(wrap(moment));
    return update;
  };
  const auto rule = [&](std::span<const Array> block) {
    if (follows) follow(block);
    apply(update_of(block));
    if (mastered) assign(block[0], block[1]);
  };
  if (rehearsal) return blocks.rehearse(rows, rule);
  if (applies_together(move.gradient.device())) {
    if (follows) blocks.perform_trusted(rows, follow);
    return wholes->push_back({update_of(rows.arrays), mastered ? wrap(rows.arrays[0]) : Tensor()});
  }
  is_trusted() ? blocks.perform_trusted(rows, rule) : blocks.perform(rows, rule);
}

void Optimizer::step() {
  if (parameters_.empty()) {
    fail("{}: there are no parameters; does visit() show them?", kOptimizerStep);
  }
  Meeting meeting(kOptimizerStep);
  for (const Group& group : groups_) {
    meeting.with("lr", group.lr);
    for (const auto& [name, value] : group.options) meeting.with(name.c_str(), value);
  }
  const std::vector<Tensor> parameters = parameters_.tensors();
  Owners& owners = common_owners(kOptimizerStep, parameters);
  Blocks blocks(kOptimizerStep);
  owners.prepare(meeting, [&] {
    check_trainable_together(kOptimizerStep, parameters_);
    Run::require_inside(kOptimizerStep, parameters);
    prepare(blocks);
  });
  meet_on(std::move(meeting), parameters);

  std::vector<Move> all = moves();
  add_directions(all);
  if (!is_trusted()) {
    blocks.rehearse_all(owners, "the rule of an optimizer step", [&] {
      for (const Move& move : all) run(move, blocks, nullptr);
    });
  }
  owners.commit([&] {
    std::vector<Whole> wholes;
    for (const Move& move : all) run(move, blocks, &wholes);
    apply_together(wholes);
    for (const Move& move : all) {
      ParameterState& state = *move.state;
      mark_written(state.parameter);
      mark_written(state.master);
      for (const Tensor& moment : state.moments) mark_written(moment);
      if (state.master.defined()) state.stepped = state.versions();
    }
  });
}

Parameters Optimizer::state_dict() {
  checked_by_all("optimizer state", parameters_.tensors(),
                 [&] { check_trainable_together("optimizer state", parameters_); });
  return state_->state_dict();
}

}  // namespace optim
}  // namespace shardgrad
