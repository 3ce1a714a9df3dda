#include "shardgrad/autograd/function.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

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

[[noreturn]] void fail_only_once(const char* op) {
  fail(
      "{}: this Function is differentiable only once, and a second derivative goes through it, or "
      "a jvp for which it has no .jvp; if its backward is made of ops on the gradients and the "
      "saved tensors, set .trust_backward = true",
      op);
}

/// Gives the results of a rule that is not trusted a graph, which throws if a pass needs it.
void guard(const char* op, std::vector<Edge> inputs, const std::vector<Tensor>& operands,
           std::vector<Tensor>& results) {
  if (std::any_of(operands.begin(), operands.end(), has_tangent)) fail_only_once(op);
  if (!is_grad_enabled()) return;
  const std::shared_ptr<Node> node = Node::make(op);
  node->inputs = std::move(inputs);
  for (const Tensor& operand : operands) node->inputs.push_back(Edge::to(operand));
  for (Tensor& result : results) {
    result = wrap(optional_array_of(result));
    Node::attach(node, result);
  }
  node->derivative = [](NodeContext& next) { fail_only_once(next.node().name); };
}

/// Throws unless a rule gave a tensor for each place, which fits it if it is defined and wanted.
void check_given(const char* op, const char* rule, const char* what, const char* place,
                 const std::vector<Tensor>& given, const std::vector<std::optional<Edge>>& places) {
  if (given.size() != places.size()) {
    fail("{}: {} gave {} {}s for {} {}s; give sg::Tensor() for one that has none", op, rule,
         given.size(), what, places.size(), place);
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::optional<Edge>& like = places[i];
    if (!like || !given[i].defined()) continue;
    const Array& array = floating_array_of(op, given[i]);
    if (array.shape != like->shape || array.device() != like->device) {
      fail("{}: {} gave a {} of {} on {} for {} {}, which is {} on {}", op, rule, what, array.shape,
           array.device(), place, i, like->shape, like->device);
    }
  }
}

}  // namespace

/// What a node keeps of a call besides its saved tensors.
class detail::FunctionCall {
 public:
  FunctionCall(Function function, const std::vector<Tensor>& inputs,
               const std::vector<Tensor>& results, std::optional<std::size_t> intermediate)
      : function_(std::move(function)), op_(interned(function_.name)), intermediate_(intermediate) {
    for (const Tensor& result : results) {
      results_.push_back(differentiable(result) ? std::optional(Edge::nowhere(result))
                                                : std::nullopt);
    }
    for (const Level* level : flowing_levels()) {
      const auto moves = [&](const Tensor& input) { return tangent_at(input, *level) != nullptr; };
      if (std::any_of(inputs.begin(), inputs.end(), moves)) levels_.insert(level->id);
    }
  }

  void differentiate(NodeContext& c) const {
    std::vector<Tensor> saved(c.node().saved.size());
    for (std::size_t i = 0; i < saved.size(); ++i) saved[i] = c.saved(i);
    std::vector<Tensor> cotangents;
    for (const std::optional<Edge>& result : results_) {
      const Tensor& given = c.cotangent(cotangents.size());
      cotangents.push_back(given.defined() || !result
                               ? given
                               : wrap(filled(result->shape, 0, result->dtype, result->device)));
    }
    const std::vector<Tensor> gradients =
        run(function_.backward, saved, needed_inputs(c), c.node().inputs, cotangents);
    std::vector<std::optional<Edge>> inputs(c.node().inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (c.needs(i)) inputs[i] = c.input(i);
    }
    check_given(op_, "backward", "gradient", "input", gradients, inputs);
    for (std::size_t i = 0; i < gradients.size(); ++i) c.give(i, gradients[i]);
  }

  std::vector<Tensor> push(const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
                           std::span<const Tensor> given) const {
    std::vector<Edge> edges;
    std::vector<bool> needed;
    std::vector<Tensor> tangents(given.begin(), given.end());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      edges.push_back(Edge::to(inputs[i]));
      needed.push_back(given[i].defined());
      if (!needed[i] && differentiable(inputs[i])) tangents[i] = zeros_like(inputs[i]);
    }
    tangents = run(function_.jvp, saved, needed, edges, tangents);
    check_given(op_, "jvp", "tangent", "result", tangents, results_);
    for (std::size_t i = 0; i < tangents.size(); ++i) {
      const std::optional<Edge>& result = results_[i];
      tangents[i] = result && tangents[i].defined() ? tangents[i].to(result->dtype) : Tensor();
    }
    return tangents;
  }

 private:
  /// Calls `backward` or `jvp`.
  std::vector<Tensor> run(const decltype(Function::backward)& rule, std::vector<Tensor> saved,
                          std::vector<bool> needed, const std::vector<Edge>& inputs,
                          const std::vector<Tensor>& given) const {
    FunctionContext context;
    context.name_ = function_.name;
    context.saved_ = saved;
    context.needed_ = std::move(needed);
    if (NodeContext::recording() && function_.trust_backward) {
      if (!intermediate_) return rule(context, given);
      fail(
          "{}: saved tensor {} is neither an input nor a result, so higher derivatives would take "
          "it for a constant; return it from forward too, or compute it again in backward",
          op_, *intermediate_);
    }
    for (const Level* level : flowing_levels()) {
      if (levels_.contains(level->id)) fail_only_once(op_);
    }
    std::vector<Tensor> results = [&] {
      const NoGrad constants;
      return rule(context, given);
    }();
    saved.insert(saved.end(), given.begin(), given.end());
    guard(op_, inputs, saved, results);
    return results;
  }

  Function function_;
  const char* op_;
  std::vector<std::optional<Edge>> results_;  // of the floating ones
  std::optional<std::size_t> intermediate_;   // a saved tensor that has lost its graph
  std::set<std::uint64_t> levels_;            // at which an input had a tangent
};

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
    context.needed_.push_back(is_differentiated(input));
  }
  const std::vector<Tensor> computed = [&] {
    const NoGrad unrecorded;
    return forward(context, inputs);
  }();

  // New handles, since forward may return an input, or one tensor twice.
  std::vector<Tensor> results;
  results.reserve(computed.size());
  for (const Tensor& value : computed) results.push_back(wrap(optional_array_of(value)));
  std::vector<Tensor> saved;
  std::optional<std::size_t> intermediate;
  for (const Tensor& tensor : context.saved_) {
    const bool is_input = position_of(tensor, inputs) < inputs.size();
    const std::size_t result = is_input ? results.size() : position_of(tensor, computed);
    if (!is_input && result == results.size() && differentiable(tensor)) {
      intermediate = saved.size();
    }
    saved.push_back(result < results.size() ? results[result] : tensor);
  }
  const auto call = std::make_shared<FunctionCall>(*this, inputs, results, intermediate);
  const auto tangents = [&](std::span<const Tensor> t) { return call->push(inputs, saved, t); };
  Form form;
  if (jvp) form.tangents = tangents;
  record_many(
      interned(name), inputs, results, {saved.begin(), saved.end()},
      [call](NodeContext& c) { call->differentiate(c); }, form);
  return results;
}

}  // namespace shardgrad
