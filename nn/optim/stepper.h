#pragma once

#include "shardgrad/autograd/rules/blocks.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/nn/optim/state.h"

namespace shardgrad::detail {

constexpr const char* kOptimizerStep = "optimizer step";

/// A parameter that a step moves.
struct Move {
  ParameterState* state;
  Array gradient;
  /// The number of the step, from 1.
  std::int64_t step;
  /// Split like the gradient. If there is one, the rule gets it after the state.
  Array direction{};
};

/// Takes one step of an optimizer, on every rank or on none. It rehearses the rule, which may be
/// any code. The library's own optimizers derive from it to do better, or more.
class Stepper : Immovable {
 public:
  /// Gets a block of the weight or its master, of each tensor of the state, and of the gradient.
  using Rule = FunctionRef<void(const Move& move, std::span<const Array> block)>;

  virtual ~Stepper() = default;

  /// Whether the rule is all that a step does.
  virtual bool elementwise() const { return true; }
  void step(Meeting meeting, const Parameters& parameters, OptimizerState& states, Rule rule);

 protected:
  /// Before the ranks meet: secures memory that `commit` will need for so many of its elements.
  virtual void reserve(const ParameterState& /*state*/, std::int64_t /*length*/) {}
  /// After they have met: does all else that can fail, and changes no tensor.
  virtual void prepare(Owners& owners, std::span<Move> moves, Rule rule);
  /// Writes the weights and the state, and cannot fail.
  virtual void commit(std::span<const Move> moves, Rule rule);

  /// This rank's elements of the parameter, of its master if it has one, and of the rule's others.
  static Blocks::Rows rows_of(const Move& move);
  /// Gives a block of a master what was written to the parameter since the last step.
  static void follow_writes(std::span<const Array> block);
  /// Applies the rule to a block of those rows.
  static auto on_rows(const Move& move, Rule rule) {
    const bool mastered = move.state->master.defined();
    return [&move, rule, mastered,
            follows = mastered && move.state->written_outside()](std::span<const Array> block) {
      if (follows) follow_writes(block);
      rule(move, block.subspan(mastered ? 1 : 0));
      if (mastered) assign(block[0], block[1]);
    };
  }

  Blocks blocks_{kOptimizerStep};
};

/// For a rule that is the library's own kernels, and so needs no rehearsal.
class KernelStepper : public Stepper {
 protected:
  void prepare(Owners& /*owners*/, std::span<Move> /*moves*/, Rule /*rule*/) override {}
  void commit(std::span<const Move> moves, Rule rule) override;
};

}  // namespace shardgrad::detail
