#include "shardgrad/autograd/function.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "shardgrad/autograd/engine/record.h"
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

std::vector<Tensor> cotangents_of(const NodeContext& c, const Call& call) {
  std::vector<Tensor> cotangents;
  for (const std::optional<Edge>& result : call.results) {
    const Tensor& given = c.cotangent(cotangents.size());
    cotangents.push_back(given.defined() || !result
                             ? given
                             : wrap(filled(result->shape, 0, result->dtype, result->device)));
  }
  return cotangents;
}

/// Gives the results of a backward that is not trusted a graph, which throws if a pass needs it.
void guard(const NodeContext& c, std::vector<Tensor>& gradients) {
  const std::shared_ptr<Node> node = Node::make(c.node().name);
  node->inputs = c.node().inputs;
  for (std::size_t i = 0; i < c.node().outputs; ++i) {
    node->inputs.push_back(Edge::to(c.cotangent(i)));
  }
  for (std::size_t i = 0; i < c.node().saved.size(); ++i) {
    node->inputs.push_back(Edge::to(c.saved(i)));
  }
  for (Tensor& gradient : gradients) {
    gradient = wrap(optional_array_of(gradient));
    Node::attach(node, gradient);
  }
  node->derivative = [](NodeContext& next) {
    fail(
        "{}: this Function is differentiable only once, and a jvp or a second derivative goes "
        "through it; if its backward is made of ops on the gradients and the saved tensors, set "
        ".trust_backward = true",
        next.node().name);
  };
}

void give_checked(NodeContext& c, const std::vector<Tensor>& gradients) {
  const char* op = c.node().name;
  if (gradients.size() != c.node().inputs.size()) {
    fail("{}: backward gave {} gradients for {} inputs; give sg::Tensor() for one that has none",
         op, gradients.size(), c.node().inputs.size());
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!c.needs(i) || !gradients[i].defined()) continue;
    const Array& gradient = floating_array_of(op, gradients[i]);
    if (gradient.shape != c.input(i).shape || gradient.device() != c.input(i).device) {
      fail("{}: backward gave a gradient of {} on {} for input {}, which is {} on {}", op,
           gradient.shape, gradient.device(), i, c.input(i).shape, c.input(i).device);
    }
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) c.give(i, gradients[i]);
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
  const std::vector<Tensor> computed = [&] {
    const NoGrad unrecorded;
    return forward(context, inputs);
  }();

  // New handles, since forward may return an input, or one tensor twice.
  std::vector<Tensor> results;
  const auto call = std::make_shared<Call>(Call{*this, {}, {}});
  for (const Tensor& value : computed) {
    results.push_back(wrap(optional_array_of(value)));
    call->results.push_back(differentiable(value) ? std::optional(Edge::to(results.back()))
                                                  : std::nullopt);
  }
  const auto node = record_many(interned(name), inputs, results, {});
  if (!node) return results;
  for (const Tensor& tensor : context.saved_) {
    const bool is_input = position_of(tensor, inputs) < inputs.size();
    const std::size_t result = is_input ? results.size() : position_of(tensor, computed);
    if (!is_input && result == results.size() && differentiable(tensor)) {
      call->intermediate = node->saved.size();
    }
    node->save(result < results.size() ? results[result] : tensor);
  }
  node->derivative = [call](NodeContext& c) {
    const bool differentiable_again = NodeContext::recording() && call->function.trust_backward;
    if (differentiable_again && call->intermediate) {
      fail(
          "{}: saved tensor {} is neither an input nor a result, so higher derivatives would take "
          "it for a constant; return it from forward too, or compute it again in backward",
          c.node().name, *call->intermediate);
    }
    FunctionContext kept;
    kept.name_ = call->function.name;
    for (std::size_t i = 0; i < c.node().saved.size(); ++i) kept.saved_.push_back(c.saved(i));
    for (std::size_t i = 0; i < c.node().inputs.size(); ++i) kept.needed_.push_back(c.needs(i));
    std::vector<Tensor> gradients = [&] {
      const EnableGrad mode(differentiable_again);
      return call->function.backward(kept, cotangents_of(c, *call));
    }();
    if (NodeContext::recording() && !differentiable_again) guard(c, gradients);
    give_checked(c, gradients);
  };
  return results;
}

}  // namespace shardgrad
