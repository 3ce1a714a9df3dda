#include "shardgrad/autograd/grad.h"

#include <algorithm>
#include <unordered_map>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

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

/// The sharded parameter that a tensor is a view or a function of, as far as its graph tells.
std::string origin_of(const Tensor& tensor) {
  Edge edge = Edge::to(tensor);
  while (edge.node) {
    const std::vector<Edge>& inputs = edge.node->inputs;
    const auto leads_on =
        std::find_if(inputs.begin(), inputs.end(), [](const Edge& e) { return bool(e); });
    edge = leads_on != inputs.end() ? Edge(*leads_on) : Edge();
  }
  return describe(edge.leaf ? edge.leaf->array : array_of("grad", tensor));
}

// Such an input is the same on every rank, so the unsharded program would give it the mean.
void warn_of_own_gradients(const std::vector<Tensor>& inputs) {
  const auto suspect = std::find_if(inputs.begin(), inputs.end(), [](const Tensor& input) {
    const TensorImpl& impl = impl_of("grad", input);
    return impl.requires_grad && !impl.sharded_leaf && impl.array.storage->from_shards();
  });
  if (suspect == inputs.end() || !Membership::among_others()) return;
  warn("own gradient",
       text("grad: input {} is no sharded parameter, but a view or function of {}, so it "
            "gets this rank's own gradient and not the ranks' mean; ask for the parameter's, or "
            "all_reduce the result, or if you mean that, pass {{.reduce = false}}",
            suspect - inputs.begin(), origin_of(*suspect)));
}

/// The gradients of the inputs that require one, and of the rest, undefined.
std::vector<Tensor> differentiate(const std::vector<Tensor>& outputs,
                                  const std::vector<Tensor>& inputs, const GradOptions& options) {
  if (options.reduce) warn_of_own_gradients(inputs);
  std::vector<Array> models;
  std::unordered_map<const TensorImpl*, std::size_t> sum_of;
  for (const Tensor& input : inputs) {
    const TensorImpl& impl = impl_of("grad", input);
    if (options.reduce && impl.sharded_leaf && sum_of.try_emplace(&impl, models.size()).second) {
      models.push_back(impl.array);
    }
  }

  Pass pass({.retain_graph = options.retain_graph.value_or(options.create_graph),
             .create_graph = options.create_graph});
  const auto run = [&](RankMean* mean) {
    if (!options.grad_outputs.empty() && options.grad_outputs.size() != outputs.size()) {
      fail("grad: {} grad_outputs were given for {} outputs", options.grad_outputs.size(),
           outputs.size());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor cotangent = options.grad_outputs.empty() ? Tensor() : options.grad_outputs[i];
      pass.start_at(outputs[i], checked_cotangent("grad", outputs[i], cotangent));
    }
    // In a mean over ranks, a rank with nothing to differentiate adds zeros.
    const auto recorded = [](const Tensor& output) { return output.requires_grad(); };
    if (mean == nullptr && !options.allow_unused &&
        std::none_of(outputs.begin(), outputs.end(), recorded)) {
      fail_unrecorded("grad");
    }
    for (const Tensor& input : inputs) {
      const auto sum = sum_of.find(&impl_of("grad", input));
      sum != sum_of.end() ? pass.send(input, *mean, sum->second) : pass.capture(input);
    }
    pass.run();
  };
  std::vector<Tensor> means;
  if (models.empty()) {
    run(nullptr);
  } else {
    means = RankMean::compute(Meeting("grad"), models, options.create_graph,
                              [&](RankMean& mean) { run(&mean); });
  }

  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs) {
    const auto sum = sum_of.find(&impl_of("grad", input));
    Tensor gradient = sum != sum_of.end() ? means[sum->second] : pass.captured(input);
    if (!gradient.defined() && input.requires_grad() && !options.allow_unused) {
      fail("grad: no output depends on input {}, {}; to allow that, pass {{.allow_unused = true}}",
           gradients.size(), describe(array_of("grad", input)));
    }
    gradients.push_back(std::move(gradient));
  }
  return gradients;
}

}  // namespace

void Tensor::backward() const { backward({}); }

void Tensor::backward(const BackwardOptions& options) const {
  if (!impl_of("backward", *this).requires_grad) fail_unrecorded("backward");
  Pass pass({.retain_graph = options.retain_graph, .accumulate = true});
  pass.start_at(*this, checked_cotangent("backward", *this, options.gradient));
  pass.run();
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (impl_of("grad", inputs[i]).requires_grad) continue;
    fail("grad: input {}, {}, requires no gradient; call requires_grad_() before it is used", i,
         describe(array_of("grad", inputs[i])));
  }
  return differentiate(outputs, inputs, options);
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  return grad(std::vector{output}, inputs, options);
}

Parameters grad(const std::vector<Tensor>& outputs, const Parameters& parameters,
                const GradOptions& options) {
  return parameters.with_tensors(differentiate(outputs, parameters.tensors(), options));
}

Parameters grad(const Tensor& output, const Parameters& parameters, const GradOptions& options) {
  return grad(std::vector{output}, parameters, options);
}

}  // namespace shardgrad
