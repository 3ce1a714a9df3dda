#pragma once

#include "shardgrad/autograd/parameters.h"

namespace shardgrad {

namespace detail {
class Meeting;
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

  /// Updates every parameter that has a gradient. A meeting if they are sharded.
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
  /// restore it. A meeting if the parameters are sharded.
  Parameters state_dict();

 private:
  friend class Adam;
  friend class SGD;

  /// One parameter's share of a step: this rank's elements, in float32 or float64.
  struct Update;
  struct Group {
    double lr, base_lr;  // with and without the factor
    std::vector<const char*> moments;
  };
  struct State {
    std::size_t group;
    Tensor steps;  // on the CPU; undefined until the state is made
    Tensor master;
    std::vector<Tensor> moments;
  };

  Optimizer() = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Adds a group whose parameters each get a tensor of zeros for each of the `moments`.
  void add(const Parameters& parameters, double lr, std::vector<const char*> moments);
  /// Adds a group's other hyperparameters to the step's identity.
  virtual void describe(std::size_t group, detail::Meeting& meeting) const = 0;
  virtual void apply(const Update& update) const = 0;

  void make_state(const std::vector<std::size_t>& wanted);

  Parameters parameters_;
  std::vector<Group> groups_;
  std::vector<State> states_;
};

}  // namespace optim
}  // namespace shardgrad
