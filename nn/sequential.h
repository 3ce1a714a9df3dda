#pragma once

#include "shardgrad/nn/module.h"

namespace shardgrad::nn {

/// Layers that run one after another, named "0", "1" and so on.
///
///     sg::nn::Sequential mlp{sg::nn::Linear(10, 100), sg::relu, sg::nn::Linear(100, 1)};
///
/// A layer is a module or a plain function, from one tensor to one tensor. Modules are held by
/// value, like members. One that a lambda captures is not seen, and so is not trained. An op that
/// takes a number needs a lambda: `[](const sg::Tensor& x) { return sg::leaky_relu(x, 0.2); }`.
/// For a list that does not run in order, show a `std::vector` of modules to the visitor.
class Sequential : public Module {
 public:
  /// No layers: the identity.
  Sequential() = default;
  /// These layers.
  template <class... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  /// Adds a layer at the end.
  template <class L>
  void append(L layer) {
    static_assert(std::is_invocable_r_v<Tensor, L&, const Tensor&>,
                  "a layer takes one tensor and gives one; wrap anything else in a lambda");
    Module* (*module)(Call&) = nullptr;
    if constexpr (std::is_base_of_v<Module, L>) {
      module = [](Call& call) -> Module* { return call.target<L>(); };
    }
    layers_.push_back({std::move(layer), module});
  }

  /// Adds an op, such as `gelu`, with its default options.
  template <class Options, class = std::enable_if_t<std::is_aggregate_v<Options>>>
  void append(Tensor (*op)(const Tensor&, Options)) {
    append([op](const Tensor& x) { return op(x, {}); });
  }

  /// How many layers there are.
  std::size_t size() const { return layers_.size(); }

  /// Layer `i`. Throws unless there is one, of type `L`.
  template <class L>
  const L& at(std::size_t i) const {
    const L* layer = i < size() ? layers_[i].call.target<L>() : nullptr;
    if (layer == nullptr) fail_absent(i);
    return *layer;
  }
  /// The same, to change it.
  template <class L>
  L& at(std::size_t i) {
    return const_cast<L&>(std::as_const(*this).at<L>(i));
  }

  void visit(Visitor& visitor) override;
  /// The last layer's result.
  Tensor operator()(const Tensor& x) const;

 private:
  using Call = std::function<Tensor(const Tensor&)>;
  struct Layer {
    Call call;
    Module* (*module)(Call&);  // null for a plain function
  };

  [[noreturn]] void fail_absent(std::size_t i) const;

  std::vector<Layer> layers_;
};

}  // namespace shardgrad::nn
