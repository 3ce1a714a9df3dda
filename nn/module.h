#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::nn {
class Module;
}

namespace shardgrad::detail {
void rebind(nn::Module& copy, const Parameters& parameters, const nn::Module* original);
}

namespace shardgrad {

/// The module's tree: a line for each submodule, with its type and how many elements its parameters
/// have, and one for each tensor.
std::string to_string(const nn::Module& module);

}  // namespace shardgrad

namespace shardgrad::nn {

/// What a module shows its members to.
class Visitor {
 public:
  /// A parameter, which is trained if it requires a gradient. An undefined one is skipped.
  void operator()(std::string_view name, Tensor& parameter);
  /// A submodule.
  void operator()(std::string_view name, Module& module);
  /// A list of parameters, modules or lists, named "name.0", "name.1" and so on.
  template <class T>
  void operator()(std::string_view name, std::vector<T>& list) {
    for (std::size_t i = 0; i < list.size(); ++i) (*this)(join(name, std::to_string(i)), list[i]);
  }
  /// State that is stored and moved with the module, but is not trained. It is each rank's own,
  /// unless it is passed to `shard` too.
  void buffer(std::string_view name, Tensor& buffer);

 private:
  friend class Module;
  friend std::string shardgrad::to_string(const nn::Module& module);
  using OnTensor = std::function<void(std::string name, Tensor& tensor, bool is_buffer)>;

  Visitor(OnTensor on_tensor, std::optional<bool> training)
      : on_tensor_(std::move(on_tensor)), training_(training) {}
  static std::string join(std::string_view prefix, std::string_view name);

  OnTensor on_tensor_;
  /// If there is one, it gets each submodule, which is then not entered.
  std::function<void(std::string name, Module& module)> on_module_;
  std::optional<bool> training_;
  std::string prefix_;
};

/// The base of a model or a layer.
///
///     struct Mlp : sg::nn::Module {
///       sg::nn::Linear fc1{10, 100}, fc2{100, 1};
///       void visit(sg::nn::Visitor& v) override { v("fc1", fc1); v("fc2", fc2); }
///       sg::Tensor operator()(const sg::Tensor& x) const { return fc2(sg::relu(fc1(x))); }
///     };
///
/// A module is a value: a copy shares its parameters. It has no hooks, and any code may use them.
class Module {
 public:
  virtual ~Module() = default;

  /// Shows each parameter, buffer and submodule to the visitor.
  virtual void visit(Visitor& visitor) = 0;

  /// The parameters under their dotted names, a tied one once.
  Parameters parameters() const;
  /// The buffers under their dotted names.
  Parameters buffers() const;
  /// The parameters, then the buffers: what a checkpoint holds.
  Parameters state_dict() const;

  /// Sets training mode, which modules start in, here and in every submodule.
  void train(bool training = true);
  /// `train(false)`.
  void eval() { train(false); }
  /// Whether the module is in training mode.
  bool is_training() const { return training_; }

  /// Converts the floating parameters and buffers, in all copies. It must precede sharding.
  void to(DType dtype);
  /// Moves the parameters and buffers, in all copies. It must precede sharding.
  void to(Device device);

 protected:
  /// A module in training mode.
  Module() = default;
  /// A copy shares the parameters.
  Module(const Module&) = default;
  /// The same.
  Module& operator=(const Module&) = default;

 private:
  friend class Visitor;
  friend void detail::rebind(Module& copy, const Parameters& parameters, const Module* original);

  /// What `visit` calls a tensor that `with_parameters` is given under this name.
  virtual std::string name_inside(const std::string& name) const { return name; }
  Parameters collect(bool buffers) const;
  void each_tensor(Visitor::OnTensor on_tensor) const;

  bool training_ = true;
};

/// Writes `to_string(module)`.
std::ostream& operator<<(std::ostream& out, const Module& module);

/// A copy of the module that uses these tensors in place of its own of the same names. They may
/// have graphs, as MAML's adapted weights do. Ties are kept.
///
/// It throws if the copy and the original hold one of them in the same place, as in a submodule
/// behind a `shared_ptr`.
template <class M>
M with_parameters(const M& module, const Parameters& parameters) {
  M copy = module;
  detail::rebind(copy, parameters, &module);
  return copy;
}

/// The same for a module that is moved in.
template <class M, class = std::enable_if_t<!std::is_reference_v<M> && !std::is_const_v<M>>>
M with_parameters(M&& module, const Parameters& parameters) {
  detail::rebind(module, parameters, nullptr);
  return std::forward<M>(module);
}

/// A deep copy. That of a sharded module is sharded, and is a meeting.
template <class M, class = std::enable_if_t<std::is_base_of_v<Module, M>>>
M clone(const M& module) {
  return with_parameters(module, module.state_dict().clone());
}

}  // namespace shardgrad::nn

namespace shardgrad {

using nn::clone;
using nn::with_parameters;

}  // namespace shardgrad
