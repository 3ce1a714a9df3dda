#include "shardgrad/autograd/grad.h"

#include <algorithm>

#include "shardgrad/autograd/engine/averaged_inputs.h"
#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor checked_cotangent(const char* op, const Tensor& output, const Tensor& cotangent) {
  const Array& array = array_of(op, output);
  if (!cotangent.defined()) {
    if (array.size() != 1) {
      fail("{}: the output has shape {}; reduce it to one element, or give its gradient", op,
           array.shape);
    }
    return ones_like(output);
  }
  if (floating_array_of(op, cotangent).shape != array.shape ||
      cotangent.device() != array.device()) {
    fail("{}: a gradient of shape {} on {} does not fit its output, of shape {} on {}", op,
         cotangent.shape(), cotangent.device(), array.shape, array.device());
  }
  return cotangent;
}

[[noreturn]] void fail_unrecorded(const char* op) {
  fail("{}: the output has no graph; does an input require a gradient, and is NoGrad off?", op);
}

void start(Pass& pass, const std::vector<Tensor>& outputs, const GradOptions& options) {
  if (!options.grad_outputs.empty() && options.grad_outputs.size() != outputs.size()) {
    fail("grad: {} grad_outputs were given for {} outputs", options.grad_outputs.size(),
         outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor cotangent = options.grad_outputs.empty() ? Tensor() : options.grad_outputs[i];
    pass.start_at(outputs[i], checked_cotangent("grad", outputs[i], cotangent));
  }
}

/// The gradients of the inputs that require one. Those of the rest are undefined, if `frozen_too`.
std::vector<Tensor> differentiate(const std::vector<Tensor>& outputs,
                                  const std::vector<Tensor>& inputs, const GradOptions& options,
                                  bool frozen_too) {
  const AveragedInputs averaged(inputs, options.reduce);
  Pass pass({.retain_graph = options.retain_graph.value_or(options.create_graph),
             .create_graph = options.create_graph,
             .of_all_ranks = averaged.any(),
             .own = options.reduce == false});
  std::vector<Tensor> gradients = averaged.gradients(pass, options.create_graph, [&] {
    for (std::size_t i = 0; i < inputs.size() && !frozen_too; ++i) {
      if (inputs[i].requires_grad()) continue;
      fail("grad: input {}, {}, requires no gradient; call requires_grad_() before it is used", i,
           describe(array_of("grad", inputs[i])));
    }
    start(pass, outputs, options);
    // In a mean over ranks, a rank with nothing to differentiate adds zeros.
    const auto recorded = [](const Tensor& output) { return output.requires_grad(); };
    if (!averaged.any() && !options.allow_unused &&
        std::none_of(outputs.begin(), outputs.end(), recorded)) {
      fail_unrecorded("grad");
    }
  });
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined()) {
      impl_of("grad", inputs[i]).differentiated = true;
    } else if (inputs[i].requires_grad() && !options.allow_unused) {
      fail("grad: no output depends on input {}, {}; to allow that, pass {{.allow_unused = true}}",
           i, describe(array_of("grad", inputs[i])));
    }
  }
  return gradients;
}

}  // namespace

void Tensor::backward() const { backward({}); }

void Tensor::backward(const BackwardOptions& options) const {
  if (!impl_of("backward", *this).requires_grad) fail_unrecorded("backward");
  if (has_tangent(*this) || has_tangent(options.gradient)) {
    fail("backward: inside a jvp or a laplacian, grad() could keep no tangent; call sg::grad");
  }
  const NoGrad constants;
  Pass pass({.retain_graph = options.retain_graph, .accumulate = true});
  pass.start_at(*this, checked_cotangent("backward", *this, options.gradient));
  pass.run();
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  return differentiate(outputs, inputs, options, false);
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  return grad(std::vector{output}, inputs, options);
}

Parameters grad(const std::vector<Tensor>& outputs, const Parameters& parameters,
                const GradOptions& options) {
  return parameters.with_tensors(differentiate(outputs, parameters.tensors(), options, true));
}

Parameters grad(const Tensor& output, const Parameters& parameters, const GradOptions& options) {
  return grad(std::vector{output}, parameters, options);
}

}  // namespace shardgrad
