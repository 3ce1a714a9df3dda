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
  /// Whether a sharded parameter gets the mean over ranks, sharded, which makes the call a
  /// meeting. If not, it gets this rank's own full-size gradient, as any other input does.
  /// So does a view or function of sharded parameters, with a warning unless this is false.
  bool reduce = true;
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
