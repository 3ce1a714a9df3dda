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
  /// Sets the learning rate of every group.
  void set_lr(double lr);
  /// Sets the learning rate of one group.
  void set_lr(std::size_t group, double lr);

  /// Each trainable parameter's state, under "name.exp_avg", "name.step" and so on. These are the
  /// optimizer's own tensors: save them to keep it, and load into them to restore it. A meeting
  /// if the parameters are sharded.
  Parameters state();

 private:
  friend class Adam;
  friend class SGD;

  /// One parameter's share of a step: this rank's elements, in float32 or float64.
  struct Update;
  struct Group {
    double lr;
    std::vector<const char*> moments;
  };
  struct Slot {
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
  std::vector<Slot> slots_;
};

/// Options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;         ///< The learning rate.
  double momentum = 0;      ///< The decay of the velocity; 0 keeps none.
  double dampening = 0;     ///< The share of each later gradient that the velocity ignores.
  double weight_decay = 0;  ///< This multiple of the parameter is added to its gradient.
  bool nesterov = false;    ///< Looks ahead along the velocity.
};

/// What a further group of `SGD` has of its own. The rest is the first group's.
struct SGDGroupOptions {
  std::optional<double> lr{};            ///< As in `SGDOptions`.
  std::optional<double> momentum{};      ///< As in `SGDOptions`.
  std::optional<double> dampening{};     ///< As in `SGDOptions`.
  std::optional<double> weight_decay{};  ///< As in `SGDOptions`.
  std::optional<bool> nesterov{};        ///< As in `SGDOptions`.
};

/// Stochastic gradient descent.
class SGD : public Optimizer {
 public:
  /// Starts with one group.
  explicit SGD(const Parameters& parameters, const SGDOptions& options = {});
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const SGDGroupOptions& options = {});

 private:
  void describe(std::size_t group, detail::Meeting& meeting) const override;
  void apply(const Update& update) const override;

  void add_group(const Parameters& parameters, const SGDOptions& options);

  std::vector<SGDOptions> options_;
};

/// Options of `Adam` and `AdamW`.
struct AdamOptions {
  double lr = 1e-3;                             ///< The learning rate.
  std::pair<double, double> betas{0.9, 0.999};  ///< The decays of the two moments.
  double eps = 1e-8;                            ///< Added to the root of the second moment.
  std::optional<double> weight_decay{};         ///< By default 0 in Adam, and 0.01 in AdamW.
};

/// What a further group of `Adam` or `AdamW` has of its own. The rest is the first group's.
struct AdamGroupOptions {
  std::optional<double> lr{};                                       ///< As in `AdamOptions`.
  std::pair<std::optional<double>, std::optional<double>> betas{};  ///< As in `AdamOptions`.
  std::optional<double> eps{};                                      ///< As in `AdamOptions`.
  std::optional<double> weight_decay{};                             ///< As in `AdamOptions`.
};

/// Adam, whose weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  /// Starts with one group.
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, false) {}
  /// Adds parameters that differ from the first group in some options.
  void add_param_group(const Parameters& parameters, const AdamGroupOptions& options = {});

 private:
  friend class AdamW;
  Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled);

  void describe(std::size_t group, detail::Meeting& meeting) const override;
  void apply(const Update& update) const override;

  bool decoupled_;
  void add_group(const Parameters& parameters, const AdamOptions& options);

  std::vector<AdamOptions> options_;
};

/// Adam whose weight decay shrinks the parameter directly.
class AdamW : public Adam {
 public:
  /// Starts with one group.
  explicit AdamW(const Parameters& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, true) {}
};

}  // namespace optim
}  // namespace shardgrad
