// The functions that open a level: `jvp` and `laplacian`.

#include <algorithm>
#include <string>
#include <unordered_set>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/functional.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The tensors on which a function is called in place of its inputs.
class StandIns {
 public:
  /// With `trains`, the function can take a gradient for it.
  Tensor add(const Tensor& x, bool trains) {
    Tensor same = alias(x);
    if (!trains || same.requires_grad()) return same;
    leaves_.insert(TensorAccess::impl(same).get());
    return kept_.emplace_back(same.requires_grad_());
  }

  /// A result for the caller. It has no graph if that leads only to stand-ins, nor a tangent at
  /// the level, which has ended.
  Tensor hand_out(const Tensor& y, const Level& level) const {
    if (!y.defined()) return y;
    const TensorImpl& from = *TensorAccess::impl(y);
    bool needs_graph = false;
    const auto look = [&](const Edge& edge) {
      needs_graph =
          needs_graph || (edge.leaf ? !leaves_.contains(edge.leaf.get())
                                    : edge.node->meets || edge.node->sequence < first_node_);
      return !needs_graph;
    };
    if (from.requires_grad && look(Edge::to(y)) && from.node) walk_graph(*from.node, look);
    if (needs_graph && !from.node) return y;
    Tensor result =
        from.sharded_leaf || from.sharded_result ? wrap_new(from.array) : wrap(from.array);
    TensorImpl& impl = *TensorAccess::impl(result);
    impl.tangents = from.tangents;
    drop_tangent(result, level);
    impl.sharded_result = std::exchange(impl.sharded_leaf, false);
    impl.requires_grad = needs_graph;
    impl.node = needs_graph ? from.node : nullptr;
    impl.output = needs_graph ? from.output : 0;
    return result;
  }

 private:
  std::unordered_set<const TensorImpl*> leaves_;
  std::vector<Tensor> kept_;
  std::uint64_t first_node_ = Node::next_sequence();
};

Tensor checked_direction(const std::string& name, const Tensor& x, const Tensor& v) {
  const Array& input = floating_array_of("jvp", x);
  if (floating_array_of("jvp", v).device() != input.device()) {
    fail("jvp: input {} is on {}, and its v on {}", name, input.device(), v.device());
  }
  return v.to(input.dtype());
}

}  // namespace

Parameters detail::numbered(const std::vector<Tensor>& tensors) {
  Parameters names;
  for (std::size_t i = 0; i < tensors.size(); ++i) names.add(std::to_string(i), Tensor());
  return names.with_tensors(tensors);
}

Tensor detail::zeros_if_absent(const Tensor& tangent, const Tensor& value) {
  if (tangent.defined()) return tangent;
  floating_array_of("jvp", value);
  return zeros_like(value);
}

std::pair<std::vector<Tensor>, std::vector<Tensor>> detail::push_forward(const TensorsFunction& f,
                                                                         const Parameters& x,
                                                                         const Parameters& v,
                                                                         bool all_train,
                                                                         bool create_graph) {
  check_alike("jvp", x, v);
  const Scoped recorded(this_thread.records, this_thread.records || create_graph);
  const std::shared_ptr<const Level> level = Level::make(create_graph);
  StandIns stand_ins;
  std::vector<Tensor> inputs;
  std::unordered_set<const Storage*> directions;
  for (const auto& [name, tensor] : x) {
    const Tensor direction = v[inputs.size()];
    const bool floating = tensor.defined() && is_floating(tensor.dtype());
    inputs.push_back(stand_ins.add(tensor, floating && (all_train || tensor.requires_grad())));
    if (!direction.defined()) continue;
    set_tangent(inputs.back(), {level->id, checked_direction(name, tensor, direction)});
    directions.insert(array_of("jvp", direction).storage.get());
  }
  std::vector<Tensor> values = [&] {
    const OpenLevel open(level);
    return f(inputs);
  }();
  std::vector<Tensor> tangents;
  for (Tensor& value : values) {
    const Tangent* found = tangent_at(value, *level);
    Tensor tangent = found != nullptr ? found->first : Tensor();
    const Array& array = optional_array_of(tangent);
    if (array.defined() && (array.repeats() || directions.contains(array.storage.get()))) {
      const WithinLevel within(*level);
      tangent = tangent.clone();  // the caller may write to it
    }
    tangents.push_back(stand_ins.hand_out(tangent, *level));
    value = stand_ins.hand_out(value, *level);
  }
  return {values, tangents};
}

std::pair<Tensor, Tensor> jvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
                              FunctionalOptions options) {
  if (floating_array_of("jvp", x).shape != floating_array_of("jvp", v).shape) {
    fail("jvp: v has shape {}, not that of the input, {}", v.shape(), x.shape());
  }
  return jvp([&](const std::vector<Tensor>& inputs) { return f(inputs[0]); }, std::vector{x},
             std::vector{v}, options);
}

Laplacian laplacian(const TensorFunction& f, const Tensor& x) {
  constexpr const char* op = "laplacian";
  const Dims& shape = floating_array_of(op, x).shape;
  if (shape.empty()) fail("{}: x is a scalar, and must be [rows, ...]", op);
  const Dims row = subshape(shape, 1, shape.size());
  const std::int64_t directions = count(row);
  const std::shared_ptr<const Level> level = Level::make(true, directions, shape[0]);
  StandIns stand_ins;
  const Tensor input = stand_ins.add(x, true);
  Dims stacked = shape;
  stacked[0] = 1;
  stacked.insert(0, directions);
  if (x.numel() > 0) {
    set_tangent(input, {.level = level->id,
                        .first = eye(directions, {x.dtype(), x.device()}).reshape(stacked),
                        .rows = shape[0] > 1 ? directions : 0});
  }
  const Tensor y = [&] {
    const OpenLevel open(level);
    return f(input);
  }();
  if (floating_array_of(op, y).rank() == 0 || y.size(0) != shape[0]) {
    fail("{}: f gave {} for an x of {}, and must give a value or more for each row", op, y.shape(),
         shape);
  }
  Dims whole = y.shape();
  for (const std::int64_t size : row) whole.push_back(size);
  const Tangent* tangent = tangent_at(y, *level);
  // All rows move at once, so none may reach another.
  if (tangent != nullptr && tangent->mixed_by != nullptr) {
    fail("{}: {} may mix the rows of x; each row of the result must come from its own alone", op,
         tangent->mixed_by);
  }
  // Zeros have y's graph, so that a rank with no rows can go back through them too.
  const Tensor none = flat_slope(stand_ins.hand_out(y, *level));
  Dims all = y.shape();
  all.insert(0, directions);
  const Tensor firsts = (tangent != nullptr ? tangent->first : none).expand(all);
  const bool bends = tangent != nullptr && tangent->second.defined();
  return {stand_ins.hand_out(y, *level),
          stand_ins.hand_out(firsts.reshape({directions, y.numel()}).t().clone().reshape(whole),
                             *level),
          stand_ins.hand_out(bends ? tangent->second.clone() : none, *level)};
}

}  // namespace shardgrad
