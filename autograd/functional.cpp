#include "shardgrad/autograd/functional.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/grad.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// A recorded call of f, on a tensor of its own so that other uses of x do not count.
struct Evaluation {
  Evaluation(const char* op, const TensorFunction& f, const Tensor& at, FunctionalOptions options)
      : create_graph(options.create_graph) {
    floating_array_of(op, at);
    // The graph also tells whose mean to take.
    const bool keeps_graph = at.requires_grad() && (create_graph || options.reduce == true);
    x = keeps_graph ? at.clone() : at.detach().requires_grad_();
    y = f(x);
    floating_array_of(op, y);
  }

  std::pair<Tensor, Tensor> with(const Tensor& product) const {
    return {create_graph ? y : y.detach(), product};
  }

  EnableGrad recorded;
  bool create_graph;
  Tensor x, y;
};

void check_direction(const char* op, const Tensor& v, const Tensor& like, const char* role) {
  if (floating_array_of(op, v).shape != like.shape()) {
    fail("{}: v has shape {}, not that of the {}, {}", op, v.shape(), role, like.shape());
  }
}

/// Σ cotangentᵀ ∂output/∂x, by default on this rank alone.
Tensor pull_back(const std::vector<Tensor>& outputs, const std::vector<Tensor>& cotangents,
                 const Tensor& x, bool create_graph, std::optional<bool> reduce = false) {
  const Tensor slope = grad(outputs, {x},
                            {.grad_outputs = cotangents,
                             .retain_graph = true,
                             .create_graph = create_graph,
                             .allow_unused = true,
                             .reduce = reduce})[0];
  return slope.defined() ? slope : zeros_like(x);
}

/// The gradients and their parts of v, where both are defined.
std::pair<std::vector<Tensor>, std::vector<Tensor>> paired(const Parameters& gradients,
                                                           const Parameters& v) {
  std::pair<std::vector<Tensor>, std::vector<Tensor>> pairs;
  for (auto g = gradients.begin(), cotangent = v.begin(); g != gradients.end(); ++g, ++cotangent) {
    if (!g->second.defined() || !cotangent->second.defined()) continue;
    pairs.first.push_back(g->second);
    pairs.second.push_back(cotangent->second);
  }
  return pairs;
}

}  // namespace

std::pair<Tensor, Tensor> vjp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options) {
  const Evaluation at("vjp", f, x, options);
  check_direction("vjp", v, at.y, "output");
  return at.with(pull_back({at.y}, {v}, at.x, options.create_graph, options.reduce));
}

std::pair<Tensor, Tensor> hvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options) {
  const Evaluation at("hvp", f, x, options);
  check_direction("hvp", v, at.x, "input");
  if (at.y.numel() != 1) fail("hvp: the output has shape {}, not one element", at.y.shape());
  const Tensor slope = pull_back({at.y}, {}, at.x, true, options.reduce);
  return at.with(pull_back({slope}, {v}, at.x, options.create_graph, options.reduce));
}

Tensor jacobian(const TensorFunction& f, const Tensor& x, FunctionalOptions options) {
  const Evaluation at("jacobian", f, x, options);
  Dims shape = at.y.shape();
  for (const std::int64_t size : x.shape()) shape.push_back(size);
  if (at.y.numel() == 0) return zeros(shape, {.dtype = x.dtype(), .device = x.device()});
  const Tensor places = arange(at.y.numel(), {.device = at.y.device()}).reshape(at.y.shape());
  std::vector<Tensor> rows;
  rows.reserve(at.y.numel());
  for (std::int64_t i = 0; i < at.y.numel(); ++i) {
    rows.push_back(pull_back({at.y}, {(places == i).to(at.y.dtype())}, at.x, options.create_graph));
  }
  return stack(rows).reshape(shape);
}

// uᵀ J is linear in u, so pulling v back through it gives J v, whatever u is.
Tensor jvp(const Tensor& output, const Parameters& parameters, const Parameters& v,
           FunctionalOptions options) {
  floating_array_of("jvp", output);
  check_alike("jvp", parameters, v);
  const Tensor u = zeros_like(output, {.requires_grad = true});
  const auto [slopes, cotangents] = paired(
      grad(output, parameters,
           {.grad_outputs = {u}, .create_graph = true, .allow_unused = true, .reduce = false}),
      v);
  return pull_back(slopes, cotangents, u, options.create_graph);
}

// v starts the second pass as it is. Differentiating dot(gradient, v) would give the same, but
// would hold all of v on every rank.
Parameters hvp(const Tensor& loss, const Parameters& parameters, const Parameters& v,
               FunctionalOptions options) {
  checked_by_all("hvp", options.reduce == false ? std::vector<Tensor>() : parameters.tensors(),
                 [&] {
                   if (floating_array_of("hvp", loss).size() != 1) {
                     fail("hvp: the loss has shape {}, not one element", loss.shape());
                   }
                   check_alike("hvp", parameters, v);
                 });
  const auto [slopes, cotangents] =
      paired(grad(loss, parameters,
                  {.create_graph = true, .allow_unused = true, .reduce = options.reduce}),
             v);
  Parameters product = grad(slopes, parameters,
                            {.grad_outputs = cotangents,
                             .retain_graph = true,
                             .create_graph = options.create_graph,
                             .allow_unused = true,
                             .reduce = options.reduce});
  Parameters flat;
  for (auto own = parameters.begin(); const auto& [name, tensor] : product) {
    if (!tensor.defined() && own->second.requires_grad()) {
      flat.add(name, options.reduce == false ? zeros_like(own->second) : own->second);
    }
    ++own;
  }
  if (flat.empty()) return product;
  const Parameters zeros = zeros_like(flat);
  for (auto& [name, tensor] : product) {
    if (zeros.contains(name)) tensor = zeros[name];
  }
  return product;
}

}  // namespace shardgrad
