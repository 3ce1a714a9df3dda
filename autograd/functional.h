#pragma once

#include <functional>
#include <type_traits>
#include <vector>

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

/// f(x), and J v for a v of the shape of x, in forward mode: each op also computes how its result
/// changes. f(x) has the graph that a plain call would give it, and J v has one with
/// `create_graph`. Under `NoGrad`, nothing is kept of the ops that have run.
std::pair<Tensor, Tensor> jvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options = {});

/// f(x), which is one element, and H v for a v of the shape of x.
std::pair<Tensor, Tensor> hvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options = {});

/// J itself, in the shape of f(x) followed by that of x. It takes a pass for each element of f(x).
Tensor jacobian(const TensorFunction& f, const Tensor& x, FunctionalOptions options = {});

namespace detail {
using TensorsFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
/// The results of f, and their tangents, which are undefined for zeros.
std::pair<std::vector<Tensor>, std::vector<Tensor>> push_forward(const TensorsFunction& f,
                                                                 const Parameters& x,
                                                                 const Parameters& v,
                                                                 bool all_train, bool create_graph);
/// The tensors under their positions, which are also kept for those that come twice.
Parameters numbered(const std::vector<Tensor>& tensors);
Tensor zeros_if_absent(const Tensor& tangent, const Tensor& value);

template <class F>
auto push_forward_any(const F& f, const Parameters& x, const Parameters& v, bool all_train,
                      bool create_graph) {
  using Result = std::decay_t<decltype(f(x.tensors()))>;
  Parameters names;
  const auto flat = [&](const std::vector<Tensor>& inputs) {
    if constexpr (std::is_same_v<Result, Parameters>) {
      names = f(inputs);
      return names.tensors();
    } else {
      return std::vector<Tensor>{f(inputs)};
    }
  };
  auto [values, tangents] = push_forward(flat, x, v, all_train, create_graph);
  if constexpr (std::is_same_v<Result, Parameters>) {
    return std::pair(names.with_tensors(values), names.with_tensors(tangents));
  } else {
    for (std::size_t i = 0; i < values.size(); ++i) {
      tangents[i] = zeros_if_absent(tangents[i], values[i]);
    }
    if constexpr (std::is_same_v<Result, Tensor>) {
      return std::pair(values[0], tangents[0]);
    } else {
      return std::pair(values, tangents);
    }
  }
}
}  // namespace detail

/// `jvp` for several inputs, which f gets as a vector. An undefined part of v counts as zeros. f
/// may return a tensor, a vector of them or `Parameters`, and the result is a pair of those.
template <class F>
auto jvp(const F& f, const std::vector<Tensor>& x, const std::vector<Tensor>& v,
         FunctionalOptions options = {}) {
  return detail::push_forward_any(f, detail::numbered(x), detail::numbered(v), true,
                                  options.create_graph);
}
/// The same for a function of `Parameters`. Where they are sharded, v may be.
///
///     auto [loss, slope] = sg::jvp(
///         [&](const sg::Parameters& p) { return sg::with_parameters(model, p)(x).mean(); },
///         model.parameters(), direction);
template <class F>
auto jvp(const F& f, const Parameters& x, const Parameters& v, FunctionalOptions options = {}) {
  const auto named = [&](const std::vector<Tensor>& inputs) { return f(x.with_tensors(inputs)); };
  return detail::push_forward_any(named, x, v, false, options.create_graph);
}

/// What `laplacian` gives.
struct Laplacian {
  Tensor value;      ///< f(x), of [rows, ...].
  Tensor gradient;   ///< In the shape of f(x), followed by that of a row of x.
  Tensor laplacian;  ///< The sum of the unmixed second derivatives, in the shape of f(x).
};
/// The derivatives of each row of f(x) for the same row of x, in one call of f. All three results
/// are differentiable, unless a `NoGrad` is held. It throws if f is seen to mix the rows.
///
///     const sg::Laplacian u = sg::laplacian(model, points);
///     (u.laplacian - source).square().mean().backward();
Laplacian laplacian(const TensorFunction& f, const Tensor& x);

/// How this rank's output changes as the parameters move along v. It takes two passes through the
/// output's graph, which is kept.
Tensor jvp(const Tensor& output, const Parameters& parameters, const Parameters& v,
           FunctionalOptions options = {});

/// H v, where H is the Hessian of the mean of the ranks' losses. The graph is kept. For sharded
/// parameters it is a meeting and gives a sharded result. A frozen parameter's part is undefined.
Parameters hvp(const Tensor& loss, const Parameters& parameters, const Parameters& v,
               FunctionalOptions options = {});

}  // namespace shardgrad
