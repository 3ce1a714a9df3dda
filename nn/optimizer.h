#pragma once

#include <functional>
#include <string_view>

#include "shardgrad/autograd/number.h"
#include "shardgrad/autograd/parameters.h"

namespace shardgrad {

namespace detail {
class OptimizerState;
class Stepper;
class Unrolled;
}  // namespace detail

namespace optim {

/// The base of the optimizers that step by each parameter's gradient.
///
/// Their state is sharded as the parameters are. A parameter with no gradient is left alone, which
/// is not the same as a gradient of zeros. A bfloat16 parameter gets a float32 master copy here.
///
/// For a rule of your own, derive from this:
///
///     struct SignSgd : sg::optim::Optimizer {
///       explicit SignSgd(const sg::Parameters& p) { add_group(p, {.state = {"mean"}}); }
///       void apply(const Update& u) const override {
///         u.state[0].lerp_(u.gradient, 0.1);
///         u.weight.add_(sg::sign(u.state[0]), -u.lr);
///       }
///     };
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Updates every parameter that has a gradient, or throws and updates none. A meeting if they are
  /// sharded.
  void step();
  /// The loss of these parameters at a step, which counts from 0.
  using StepLoss = std::function<Tensor(const Parameters& parameters, std::int64_t step)>;
  /// The parameters as they would be after so many steps on that loss, from the present parameters
  /// and state, neither of which changes. A meeting if they are sharded, and then so is the result.
  ///
  ///     const sg::Parameters trained = optimizer.unroll(
  ///         100,
  ///         [&](const sg::Parameters& p, std::int64_t step) {
  ///           return loss(sg::with_parameters(model, p), batches[step]);
  ///         },
  ///         {{"lr", lr}});
  ///     sg::Tensor slope = sg::grad(held_out(sg::with_parameters(model, trained)), {lr})[0];
  ///
  /// The result is differentiable for the first parameters, for whatever the loss captures, and for
  /// the `hyperparameters`. Each takes the place of an option of that name, such as "lr" or
  /// "beta1", or with "1.lr" of that of group 1 alone. It has one element, or one for each step.
  ///
  /// A backward pass keeps about log₂ `steps` states, and takes the other steps again, with the
  /// same random numbers. So the optimizer, and what the loss captures by reference, must outlive
  /// the graph, and the pass throws if a loss has changed. One with `create_graph` keeps every
  /// step.
  Parameters unroll(std::int64_t steps, StepLoss loss,
                    const std::vector<std::pair<std::string, Tensor>>& hyperparameters = {}) const;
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

 protected:
  /// What a group's parameters have in common.
  struct Group {
    double lr = 1e-3;  ///< The learning rate.
    /// The name of each tensor that a parameter needs. It has the parameter's shape, and starts at
    /// 0.
    std::vector<std::string> state{};
    /// The other hyperparameters, by name. A step throws if the ranks' differ.
    std::vector<std::pair<std::string, double>> options{};
  };

  /// A block of this rank's elements of one parameter. Its tensors are plain vectors of one length,
  /// and are float64 for such a parameter, and else float32.
  struct Update {
    std::size_t group = 0;      ///< The number of the parameter's group.
    Number lr;                  ///< That group's learning rate now.
    std::int64_t step = 0;      ///< 1 at the parameter's first step.
    Tensor weight;              ///< To change in place.
    Tensor gradient;            ///< A copy.
    std::vector<Tensor> state;  ///< To change in place, in the order of the group's names.

    /// One of the group's `options`. Read here, it can be a tensor in `unroll`.
    std::function<Number(std::string_view name)> option{};
  };

  /// No groups yet.
  Optimizer();
  /// Takes over the groups and the state.
  Optimizer(Optimizer&&) = default;
  /// The same.
  Optimizer& operator=(Optimizer&&) = default;

  /// Adds a group of parameters.
  void add_group(const Parameters& parameters, Group group);
  /// The learning rate of a group, without the factor of `set_lr_factor`.
  double base_lr(std::size_t group) const;

  /// The rule, which works element by element. A step first tries it on copies, so that nothing has
  /// changed if it throws. The limits of `update_elementwise` hold. `unroll` records the same rule.
  virtual void apply(const Update& update) const = 0;

 private:
  friend class detail::Unrolled;

  /// Lets a graph see that the optimizer has been moved or destroyed.
  struct Lifeline {
    Lifeline() = default;
    Lifeline(Lifeline&& other) noexcept { other.token = std::make_shared<char>(); }
    Lifeline& operator=(Lifeline&& other) noexcept {
      other.token = std::make_shared<char>();
      token = std::make_shared<char>();
      return *this;
    }
    std::shared_ptr<char> token = std::make_shared<char>();
  };

  /// What takes a step. Only the library's own optimizers have another.
  virtual std::unique_ptr<detail::Stepper> stepper() const;

  Parameters parameters_;
  std::vector<Group> groups_;
  std::vector<double> base_lrs_;
  std::shared_ptr<detail::OptimizerState> state_;
  Lifeline lifeline_;
};

}  // namespace optim
}  // namespace shardgrad
