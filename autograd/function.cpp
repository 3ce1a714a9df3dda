#include "shardgrad/autograd/function.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "shardgrad/autograd/engine/detours.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// What a node keeps of a call besides its saved tensors.
struct Call {
  Function function;
  std::vector<std::optional<Edge>> results;  // of the floating ones; these lead nowhere
  std::optional<std::size_t> intermediate;   // a saved tensor that has lost its graph
};

/// An op's name outlives its nodes and has one address, as a literal does: checkpoints compare it.
const char* interned(const std::string& name) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::lock_guard lock(mutex);
  return names.insert(name).first->c_str();
}

std::size_t position_of(const Tensor& tensor, const std::vector<Tensor>& among) {
  const auto same = [&](const Tensor& other) { return other.is_same(tensor); };
  return static_cast<std::size_t>(std::find_if(among.begin(), among.end(), same) - among.begin());
}

bool differentiable(const Tensor& tensor) {
  return tensor.defined() && is_floating(tensor.dtype());
}

std::vector<Tensor> cotangents_of(const Step& s, const Call& call) {
  std::vector<Tensor> cotangents;
  for (const std::optional<Edge>& result : call.results) {
    const Tensor& given = s.cotangent(cotangents.size());
    cotangents.push_back(given.defined() || !result
                             ? given
                             : wrap(filled(result->shape, 0, result->dtype, result->device)));
  }
  return cotangents;
}

/// The gradient, with a graph that throws if a pass needs what was lost on the way to it.
Tensor guarded(const char* op, const Tensor& gradient, const std::vector<Edge>& lost) {
  if (!differentiable(gradient)) return gradient;
  const std::shared_ptr<Node> node = Node::make(op);
  node->inputs = {Edge::to(gradient)};
  node->inputs.insert(node->inputs.end(), lost.begin(), lost.end());
  Tensor result = wrap(array_of(op, gradient));
  Node::attach(node, result);
  node->derivative = [](Step& s) {
    for (std::size_t i = 1; i < s.node().inputs.size(); ++i) {
      if (!s.needs(i)) continue;
      fail(
          "{}: its backward takes values out of the graph, so a jvp or a second derivative through "
          "it would be wrong; write it in ops, or wrap that part in a Function of its own, or if "
          "those values count as constants, set .trust_backward",
          s.node().name);
    }
    s.give(0, s.cotangent());
  };
  return result;
}

/// The results of a backward in a recorded pass.
std::vector<Tensor> watched(const Node& node, std::span<const Tensor> cotangents,
                            std::span<const Tensor> saved,
                            FunctionRef<std::vector<Tensor>()> backward) {
  Detours detours(cotangents, saved);
  std::vector<Tensor> gradients = backward();
  const Detours::Loss loss = detours.lost(gradients);
  std::vector<Edge> lost = loss.inputs ? node.inputs : std::vector<Edge>();
  for (const Tensor& source : loss.sources) lost.push_back(Edge::to(source));
  std::erase_if(lost, [](const Edge& edge) { return !edge; });
  if (lost.empty()) return gradients;
  for (Tensor& gradient : gradients) gradient = guarded(node.name, gradient, lost);
  return gradients;
}

void give_checked(Step& s, const std::vector<Tensor>& gradients) {
  const char* op = s.node().name;
  if (gradients.size() != s.node().inputs.size()) {
    fail("{}: backward gave {} gradients for {} inputs; give sg::Tensor() for one that has none",
         op, gradients.size(), s.node().inputs.size());
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!s.needs(i) || !gradients[i].defined()) continue;
    const Array& gradient = floating_array_of(op, gradients[i]);
    if (gradient.shape != s.input(i).shape || gradient.device() != s.input(i).device) {
      fail("{}: backward gave a gradient of {} on {} for input {}, which is {} on {}", op,
           gradient.shape, gradient.device(), i, s.input(i).shape, s.input(i).device);
    }
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, gradients[i]);
}

}  // namespace

const Tensor& FunctionContext::saved(std::size_t i) const {
  if (i >= saved_.size()) {
    fail("{}: there is no saved tensor {}; forward saved {}", name_, i, saved_.size());
  }
  return saved_[i];
}

bool FunctionContext::needs_input_grad(std::size_t i) const {
  if (i >= needed_.size()) fail("{}: there is no input {} among {}", name_, i, needed_.size());
  return needed_[i];
}

std::vector<Tensor> Function::operator()(const std::vector<Tensor>& inputs) const {
  if (!forward || !backward) fail("{}: a Function needs both a forward and a backward", name);
  FunctionContext context;
  context.name_ = name;
  for (const Tensor& input : inputs) {
    context.needed_.push_back(is_grad_enabled() && input.defined() && input.requires_grad());
  }
  const std::vector<Tensor> computed = Detours::excusing(inputs, [&] {
    const NoGrad unrecorded;
    return forward(context, inputs);
  });

  // New handles, since forward may return an input, or one tensor twice.
  std::vector<Tensor> results;
  const auto call = std::make_shared<Call>(Call{*this, {}, {}});
  for (const Tensor& value : computed) {
    results.push_back(wrap(optional_array_of(value)));
    if (is_anomaly_enabled() && differentiable(value)) {
      check_result(name.c_str(), value, std::vector<Argument>(inputs.begin(), inputs.end()));
    }
    call->results.push_back(differentiable(value) ? std::optional(Edge::to(results.back()))
                                                  : std::nullopt);
  }
  const std::shared_ptr<Node> node = begin_node(interned(name), inputs);
  if (!node) return results;

  for (const Tensor& result : results) Node::attach(node, result);
  for (const Tensor& tensor : context.saved_) {
    const bool is_input = position_of(tensor, inputs) < inputs.size();
    const std::size_t result = is_input ? results.size() : position_of(tensor, computed);
    if (!is_input && result == results.size() && differentiable(tensor)) {
      call->intermediate = node->saved.size();
    }
    node->save(result < results.size() ? results[result] : tensor);
  }
  node->derivative = [call](Step& s) {
    if (Step::recording() && call->intermediate) {
      fail(
          "{}: saved tensor {} is neither an input nor a result, so higher derivatives would take "
          "it for a constant; return it from forward too, or compute it again in backward",
          s.node().name, *call->intermediate);
    }
    FunctionContext kept;
    kept.name_ = call->function.name;
    for (std::size_t i = 0; i < s.node().saved.size(); ++i) kept.saved_.push_back(s.saved(i));
    for (std::size_t i = 0; i < s.node().inputs.size(); ++i) kept.needed_.push_back(s.needs(i));
    const std::vector<Tensor> cotangents = cotangents_of(s, *call);
    const auto derivative = [&] { return call->function.backward(kept, cotangents); };
    const bool watches = Step::recording() && !call->function.trust_backward;
    give_checked(s,
                 watches ? watched(s.node(), cotangents, kept.saved_, derivative) : derivative());
  };
  return results;
}

}  // namespace shardgrad
