#include "shardgrad/nn/optim/stepper.h"

#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

void check_state_fits(const ParameterState& state, const Array& gradient) {
  const Tensor& made = state.moments.empty() ? state.master : state.moments.front();
  if (!made.defined()) return;
  if (made.is_sharded() != gradient.storage->sharded() || made.dtype() != gradient.dtype()) {
    fail("{}: '{}' was sharded or converted after its state was made; make a new optimizer",
         kOptimizerStep, state.name);
  }
}

/// A block of each of a step's offloaded rows, and the one that its rule may make.
std::vector<DType> types_of_copies(const ParameterState& state) {
  const DType own = state.parameter.dtype();
  std::vector<DType> types(state.moment_names.size() + 3, widened(own));
  if (own != widened(own)) types.insert(types.end(), 2, own);
  return types;
}

/// Those of the parameters that have gradients, whose states it makes. It follows a meeting.
std::vector<Move> moves_of(OptimizerState& states) {
  std::vector<Move> moves;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < states.all.size(); ++i) {
    ParameterState& state = states.all[i];
    Array gradient = settled_gradient(impl_of(kOptimizerStep, state.parameter));
    if (!gradient.defined()) continue;
    check_state_fits(state, gradient);
    positions.push_back(i);
    moves.push_back({&state, std::move(gradient), 0});
  }
  states.make(positions);
  for (Move& move : moves) {
    download(&move.step, optional_array_of(move.state->steps));
    ++move.step;
  }
  return moves;
}

void finish(const Move& move) {
  ParameterState& state = *move.state;
  const auto mark = [](const Tensor& tensor) {
    if (tensor.defined()) owners_of(optional_array_of(tensor)).written(optional_array_of(tensor));
  };
  upload(optional_array_of(state.steps), &move.step);
  mark(state.parameter);
  mark(state.master);
  for (const Tensor& moment : state.moments) mark(moment);
  if (state.master.defined()) state.stepped = state.versions();
}

}  // namespace

void Stepper::step(Meeting meeting, const Parameters& parameters, OptimizerState& states,
                   Rule rule) {
  const std::vector<Tensor> tensors = parameters.tensors();
  Owners& owners = common_owners(kOptimizerStep, tensors);
  owners.prepare(meeting, [&] {
    check_trainable_together(kOptimizerStep, parameters);
    Invocation::require_inside(kOptimizerStep, tensors);
    for (const ParameterState& state : states.all) {
      const TensorImpl& impl = impl_of(kOptimizerStep, state.parameter);
      const Array& array = impl.array;
      if (!impl.sharded_leaf) {
        if (!impl.grad.defined()) continue;
        refuse_unsharded_step(kOptimizerStep, text("'{}'", state.name));
      }
      if (impl.requires_grad || !impl.sharded_leaf) secure_for_write(kOptimizerStep, array);
      const std::int64_t length = owners_of(array).range(array).size();
      reserve(state, length);
      if (array.dtype() == DType::BFloat16 && state.written_outside()) {
        blocks_.reserve(length, {array.dtype()}, array.device());
      }
      if (const Offloaded* part = offloaded(owners_of(array).local(array))) {
        blocks_.reserve(length, types_of_copies(state), array.device());
        if (!part->takes_room()) meeting.flag(true);
      }
    }
  });
  const bool borrows = owners.meet(on_sharded(std::move(meeting), tensors));
  std::vector<Move> moves = moves_of(states);
  // A frozen parameter leaves its own file only if it turns out to have a gradient.
  if (borrows) {
    owners.all_or_none(kOptimizerStep, [&] {
      for (const Move& move : moves) {
        secure_for_write(kOptimizerStep, optional_array_of(move.state->parameter));
      }
    });
  }
  prepare(owners, moves, rule);
  owners.commit([&] {
    commit(moves, rule);
    for (const Move& move : moves) finish(move);
  });
}

void Stepper::prepare(Owners& owners, std::span<Move> moves, Rule rule) {
  blocks_.rehearse_all(owners, "the rule of an optimizer step", [&] {
    for (const Move& move : moves) blocks_.rehearse(rows_of(move), on_rows(move, rule));
  });
}

void Stepper::commit(std::span<const Move> moves, Rule rule) {
  for (const Move& move : moves) blocks_.perform(rows_of(move), on_rows(move, rule));
}

void KernelStepper::commit(std::span<const Move> moves, Rule rule) {
  for (const Move& move : moves) blocks_.perform_trusted(rows_of(move), on_rows(move, rule));
}

Blocks::Rows Stepper::rows_of(const Move& move) {
  Blocks::Rows rows;
  const auto add = [&](const Array& array) {
    if (array.defined()) rows.arrays.push_back(owners_of(array).local(array).flat());
  };
  add(optional_array_of(move.state->parameter));
  add(optional_array_of(move.state->master));
  for (const Tensor& moment : move.state->moments) add(optional_array_of(moment));
  rows.targets = rows.arrays.size();
  add(move.direction);
  add(move.gradient);
  rows.are_of(optional_array_of(move.state->parameter));
  return rows;
}

// An element that still rounds to the parameter's keeps its finer digits.
void Stepper::follow_writes(std::span<const Array> block) {
  const Array& parameter = block[0];
  const Array& master = block[1];
  const Array unchanged = copied(master, parameter.dtype());
  map<functors::Equal>(kOptimizerStep, unchanged, {unchanged, parameter});
  map<functors::Where>(kOptimizerStep, master, {unchanged, master, parameter});
}

}  // namespace shardgrad::detail
