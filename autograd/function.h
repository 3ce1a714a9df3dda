#pragma once

#include <functional>
#include <string>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// What a `Function`'s forward pass leaves for its backward pass.
class FunctionContext {
 public:
  /// Keeps tensors. They take claims and have their versions checked, like those of any op.
  ///
  /// For higher derivatives, each floating one must be an input or a result itself. Any other
  /// would pass for a constant, so a backward pass that is recorded throws.
  void save_for_backward(std::vector<Tensor> tensors) { saved_ = std::move(tensors); }
  /// A tensor that was kept.
  const Tensor& saved(std::size_t i) const;
  /// Whether the gradient of an input is wanted.
  bool needs_input_grad(std::size_t i) const;

 private:
  friend struct Function;

  std::string name_;
  std::vector<Tensor> saved_;
  std::vector<bool> needed_;
};

/// An op with a derivative of one's own.
///
///     using Tensors = std::vector<sg::Tensor>;
///     const sg::Function cube{
///         .name = "cube",
///         .forward = [](sg::FunctionContext& context, const Tensors& x) {
///           context.save_for_backward({x[0]});
///           return Tensors{x[0] * x[0] * x[0]};
///         },
///         .backward = [](const sg::FunctionContext& context, const Tensors& g) {
///           return Tensors{3 * g[0] * sg::square(context.saved(0))};
///         }};
///     sg::Tensor y = cube({x})[0];
///
/// Tensors reach `backward` through the context, never through a capture. If it is made of
/// ordinary ops it is differentiable in turn. If it computes on the host, to differentiate it
/// throws.
struct Function {
  /// What errors call it.
  std::string name;
  /// From the inputs to the results. Its own ops are not recorded.
  std::function<std::vector<Tensor>(FunctionContext&, const std::vector<Tensor>&)> forward;
  /// From the results' gradients, zeros for an unused one, to each input's, undefined for none.
  std::function<std::vector<Tensor>(const FunctionContext&, const std::vector<Tensor>&)> backward;
  /// Says that what `backward` reads on the host does not change its derivative, as when it only
  /// logs values or chooses a branch by them. Higher derivatives then never throw for that.
  bool trust_backward = false;

  /// Runs `forward`, and records it as one op.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;
};

}  // namespace shardgrad
