#pragma once

#include <functional>
#include <string>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

namespace detail {
class FunctionCall;
}

/// What a `Function`'s forward pass leaves for its backward pass.
class FunctionContext {
 public:
  /// Keeps tensors. They take claims and have their versions checked, like those of any op.
  ///
  /// With `trust_backward`, each floating one must be an input or a result itself. Any other
  /// would pass for a constant, so a backward pass that is recorded throws.
  void save_for_backward(std::vector<Tensor> tensors) { saved_ = std::move(tensors); }
  /// A tensor that was kept.
  const Tensor& saved(std::size_t i) const;
  /// Whether the gradient of an input is wanted.
  bool needs_input_grad(std::size_t i) const;

 private:
  friend struct Function;
  friend class detail::FunctionCall;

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
///         },
///         .trust_backward = true};
///     sg::Tensor y = cube({x})[0];
///
/// Tensors reach `backward` through the context, never through a capture. The op is differentiable
/// once, unless it sets `trust_backward`.
struct Function {
  /// What errors call it.
  std::string name;
  /// From the inputs to the results. Its own ops are not recorded.
  std::function<std::vector<Tensor>(FunctionContext&, const std::vector<Tensor>&)> forward;
  /// From the results' gradients, zeros for an unused one, to each input's, undefined for none.
  std::function<std::vector<Tensor>(const FunctionContext&, const std::vector<Tensor>&)> backward;
  /// Says that `backward` and `jvp` compute their results by ops on what they are given and on the
  /// saved tensors, and not from numbers that passed through the host. Without it, a second
  /// derivative through the op throws.
  bool trust_backward = false;
  /// For forward mode: from the inputs' tangents, zeros for one that has none, to each result's,
  /// undefined for none. A trusted `backward` can stand in for it.
  std::function<std::vector<Tensor>(const FunctionContext&, const std::vector<Tensor>&)> jvp{};

  /// Runs `forward`, and records it as one op.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;
};

}  // namespace shardgrad
