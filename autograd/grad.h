#pragma once

#include "shardgrad/autograd/parameters.h"

namespace shardgrad {

/// Options of `grad`.
struct GradOptions {
  /// The gradient of each output. One that is missing or undefined is 1, for a single element.
  std::vector<Tensor> grad_outputs{};
  /// Keeps the graph for another pass. By default, whether `create_graph` is set.
  std::optional<bool> retain_graph{};
  /// Records the pass, so that its results can be differentiated in turn.
  bool create_graph = false;
  /// Gives an undefined tensor, and no error, for an input that no output depends on.
  bool allow_unused = false;
  /// A sharded parameter gets the mean of the ranks' gradients, sharded, and the call is then a
  /// meeting. So it is for a view or an elementwise function of such parameters, as `w.t()` and
  /// `w - lr * g` are, whose mean comes whole. An activation gets this rank's own gradient.
  ///
  /// With false, every input gets its own. For a tensor that could be either kind, such as a weight
  /// plus this rank's noise, `grad` throws unless this is given. With true, whatever was computed
  /// from a sharded parameter gets the mean.
  std::optional<bool> reduce{};
};

/// The gradient of the outputs with respect to each input. No `grad()` of a leaf changes.
///
///     sg::Tensor dx = sg::grad(model(x).sum(), {x}, {.create_graph = true})[0];
///     sg::norm(dx, 2, {-1}).mean().backward();
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

/// The same for one output.
std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

/// The gradient with respect to parameters, under their names. A frozen one's is undefined.
Parameters grad(const std::vector<Tensor>& outputs, const Parameters& parameters,
                const GradOptions& options = {});

/// The same for one output.
Parameters grad(const Tensor& output, const Parameters& parameters,
                const GradOptions& options = {});

}  // namespace shardgrad
