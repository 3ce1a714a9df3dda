#pragma once

#include <functional>

#include "shardgrad/autograd/parameters.h"

/// \file
/// Products with a Jacobian J or a Hessian H, neither of which is formed.
///
///     auto [y, slope] = sg::jvp([&](const sg::Tensor& x) { return model(x); }, x, direction);
///     sg::Parameters bent = sg::hvp(loss, model.parameters(), direction);
///
/// A derivative is zeros where nothing depends on the input. No `grad()` of a leaf changes.

namespace shardgrad {

/// A function of one tensor.
using TensorFunction = std::function<Tensor(const Tensor&)>;

/// Options of `vjp`, `jvp`, `hvp` and `jacobian`.
struct FunctionalOptions {
  bool create_graph = false;  ///< Makes the results differentiable in turn.
  /// As in `GradOptions`, for `vjp` and `hvp`. The other two describe this rank's own output.
  std::optional<bool> reduce{};
};

/// f(x), and vᵀ J for a v of that shape.
std::pair<Tensor, Tensor> vjp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options = {});

/// f(x), and J v for a v of the shape of x.
std::pair<Tensor, Tensor> jvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options = {});

/// f(x), which is one element, and H v for a v of the shape of x.
std::pair<Tensor, Tensor> hvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options = {});

/// J itself, in the shape of f(x) followed by that of x. It takes a pass for each element of f(x).
Tensor jacobian(const TensorFunction& f, const Tensor& x, FunctionalOptions options = {});

/// How this rank's output changes as the parameters move along v. The graph is kept.
Tensor jvp(const Tensor& output, const Parameters& parameters, const Parameters& v,
           FunctionalOptions options = {});

/// H v, where H is the Hessian of the mean of the ranks' losses. The graph is kept. For sharded
/// parameters it is a meeting and gives a sharded result. A frozen parameter's part is undefined.
Parameters hvp(const Tensor& loss, const Parameters& parameters, const Parameters& v,
               FunctionalOptions options = {});

}  // namespace shardgrad
