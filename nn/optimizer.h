#pragma once

#include "shardgrad/autograd/parameters.h"

namespace shardgrad {

namespace detail {
struct Array;
class Meeting;
class OptimizerState;
struct ParameterState;
class Scratch;
}  // namespace detail

namespace optim {

/// The base of the optimizers that step by each parameter's gradient.
///
/// Their state is sharded as the parameters are. A parameter with no gradient is left alone, which
/// is not the same as a gradient of zeros. A bfloat16 parameter gets a float32 master copy here.
/// For a rule of your own, use the algebra of `Parameters` instead of deriving from this.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Updates every parameter that has a gradient, or throws and updates none. A meeting if they are
  /// sharded.
  void step();
  /// Makes every gradient undefined. A meeting if the parameters are sharded.
  void zero_grad();

  /// The learning rate of a group. Groups are numbered in the order they were given.
  double lr(std::size_t group = 0) const;
  /// Sets the learning rate of every group. It throws if their rates differ, which it would undo.
  void set_lr(double lr);
  /// Sets the learning rate of one group.
  void set_lr(std::size_t group, double lr);
  /// The group comes first, so `set_lr(0.1, 1)` does not compile.
  template <class T, class = std::enable_if_t<std::is_floating_point_v<T>>>
  void set_lr(T, double) = delete;
  /// Makes each group's learning rate this multiple of the one that its options or `set_lr` gave.
  void set_lr_factor(double factor);

  /// Each trainable parameter's state, under "name.exp_avg", "name.step" and so on, without the
  /// options. These are the optimizer's own tensors: save them to keep it, and load into them to
  /// restore it. `save` and `load` also find the state of parameters that are frozen now. A meeting
  /// if the parameters are sharded.
  Parameters state_dict();

 private:
  friend class Adam;
  friend class SGD;

  /// One parameter's share of a step: this rank's elements, in float32 or float64.
  struct Update;
  struct Group {
    double lr, base_lr;  // with and without the factor
  };

  Optimizer();
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Adds a group whose parameters each get a tensor of zeros for each of the `moments`.
  void add(const Parameters& parameters, double lr, const std::vector<const char*>& moments);
  /// Adds a group's other hyperparameters to the step's identity.
  virtual void describe(std::size_t group, detail::Meeting& meeting) const = 0;
  /// Whether a group's rule needs the update's scratch array, since it may allocate nothing itself.
  virtual bool needs_scratch(std::size_t /*group*/) const { return false; }
  virtual void apply(const Update& update) const = 0;

  /// Does whatever part of a parameter's step can fail.
  void prepare(const detail::ParameterState& state, detail::Scratch& scratch) const;
  void move(detail::ParameterState& state, const detail::Array& gradient,
            const detail::Scratch& scratch) const;

  Parameters parameters_;
  std::vector<Group> groups_;
  std::shared_ptr<detail::OptimizerState> state_;
};

}  // namespace optim
}  // namespace shardgrad
