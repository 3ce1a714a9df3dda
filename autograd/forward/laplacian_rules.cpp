// For y = f(x), a Laplacian's level needs ∂ₖy = J ∂ₖx for each direction k, and
// Δy = J Δx + Σₖ f″(∂ₖx, ∂ₖx). The first derivatives are stacked along a new first dimension. Any
// other dimension of theirs may have a size of 1, where they repeat.

#include <algorithm>

#include "shardgrad/autograd/forward/rules.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/stacks.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/view.h"

namespace shardgrad::detail {
namespace {

Dims stacked(Dims shape, const Level& level) {
  shape.insert(0, *level.directions);
  return shape;
}

/// One part of the tangent of each input.
std::vector<Tensor> parts_of(const Op& op, const Level& level, Tensor Tangent::*part) {
  std::vector<Tensor> parts;
  for (const Argument input : op.inputs) {
    const Tangent* tangent = tangent_at(*input.tensor, level);
    parts.push_back(tangent != nullptr ? tangent->*part : Tensor());
  }
  return parts;
}

/// How `tangents_of(op, tangents)` changes as the inputs move by `moves`, and so the results by
/// `moved`.
std::vector<Tensor> bend_of(const Op& op, std::span<const Tensor> tangents,
                            std::span<const Tensor> moves, std::span<const Tensor> moved) {
  const OpenLevel inner(Level::make(true));
  // The op's own tensors carry the moves, and lose them again, since some may outlive the level.
  std::vector<Tensor> lent;
  const auto lend = [&](const Tensor& tensor, const Tensor& move) {
    if (!move.defined() || tangent_at(tensor, *inner) != nullptr) return;
    set_tangent(lent.emplace_back(tensor), {(*inner).id, move});
  };
  for (std::size_t i = 0; i < moves.size(); ++i) lend(*op.inputs[i].tensor, moves[i]);
  for (std::size_t i = 0; i < moved.size(); ++i) lend(op.results[i], moved[i]);
  std::vector<Tensor> bends = tangents_of(op, tangents);
  for (Tensor& bend : bends) {
    const Tangent* tangent = tangent_at(bend, *inner);
    bend = tangent != nullptr ? Tensor(tangent->first) : Tensor();
  }
  for (const Tensor& tensor : lent) drop_tangent(tensor, *inner);
  return bends;
}

/// The slopes and curvatures of an elementwise op have the size of its result, and serve every
/// direction.
Tangent through_elements(const Op& op, const Level& level) {
  struct Variable {
    std::vector<Tensor> unit;
    Tensor first, slope{};
    /// The sum of the squares of `first`, once that is known.
    Tensor squares{};
  };
  const Tensor& result = op.results.front();
  std::vector<Variable> variables;
  Tangent total{level.id, {}, tangents_of(op, parts_of(op, level, &Tangent::second))[0]};
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Tensor& input = *op.inputs[i].tensor;
    const auto is_input = [&](Argument other) { return other.tensor->is_same(input); };
    const Tangent* tangent = tangent_at(input, level);
    if (tangent == nullptr || std::any_of(op.inputs.data(), &op.inputs[i], is_input)) continue;
    Dims shape = tangent->first.shape();
    while (std::cmp_less_equal(shape.size(), result.dim())) shape.insert(1, 1);
    Variable x{{}, to(reshape(tangent->first, shape), result.dtype())};
    const Tensor ones = repeated(1, input);
    for (const Argument other : op.inputs) x.unit.push_back(is_input(other) ? ones : Tensor());
    x.slope = tangents_of(op, x.unit)[0];
    if (!x.slope.defined()) continue;
    const bool passes = array_of(op.name, x.slope).storage == array_of(op.name, ones).storage;
    const auto [scaled, squares] =
        passes ? std::array{x.first, Tensor()} : scaled_and_squared(x.first, x.slope);
    total.first = sum_or_either(total.first, scaled);
    x.squares = squares;
    variables.push_back(std::move(x));
  }
  for (auto x = variables.begin(); x != variables.end(); ++x) {
    for (auto y = variables.begin(); y <= x; ++y) {
      const Tensor curvature = bend_of(op, x->unit, y->unit, {&y->slope, 1})[0];
      if (!curvature.defined()) continue;
      const bool known = x == y && x->squares.defined();
      const Tensor term = curvature * (known ? x->squares : stack_product(x->first, y->first));
      total.second = sum_or_either(total.second, x == y ? term : 2 * term);
    }
  }
  return total;
}

/// To a product with constant weights, the directions are only more rows.
Tensor through_product(const Op& op, std::vector<Tensor> firsts) {
  Tensor onto = std::exchange(firsts[3], {});
  if (!firsts[0].defined()) return onto;
  Dims shape = firsts[0].shape();
  shape.back() = op.inputs[0].tensor->size(-1);
  firsts[0] = expand(firsts[0], shape);
  const Tensor product = tangents_of(op, firsts)[0];
  shed_stack(firsts[0]);
  return sum_or_either(product, onto);
}

std::vector<Tangent> direction_by_direction(const Op& op, const Level& level) {
  std::vector<std::vector<Tensor>> moves(*level.directions, std::vector<Tensor>(op.inputs.size()));
  for (std::size_t i = 0; const Tensor& first : parts_of(op, level, &Tangent::first)) {
    if (first.defined()) {
      // One that has been shed would be computed again for each direction.
      const bool shed = array_of(op.name, first).storage->backing() != nullptr;
      const Tensor all =
          expand(shed ? clone(first) : first, stacked(op.inputs[i].tensor->shape(), level));
      for (std::size_t k = 0; const Tensor& move : unbind(all)) moves[k++][i] = move;
    }
    ++i;
  }
  std::vector<Tensor> seconds = tangents_of(op, parts_of(op, level, &Tangent::second));
  std::vector<std::vector<Tensor>> firsts(op.results.size());
  for (const std::vector<Tensor>& move : moves) {
    const std::vector<Tensor> moved = tangents_of(op, move);
    const std::vector<Tensor> bends =
        op.form.linear ? std::vector<Tensor>(1) : bend_of(op, move, move, moved);
    for (std::size_t i = 0; i < moved.size(); ++i) {
      if (moved[i].defined()) firsts[i].push_back(moved[i]);
      seconds[i] = sum_or_either(seconds[i], bends[i]);
    }
  }
  std::vector<Tangent> all;
  all.reserve(firsts.size());
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    all.push_back({level.id, firsts[i].empty() ? Tensor() : stack(firsts[i]), seconds[i]});
  }
  return all;
}

/// Where the rows lie in a result, or nothing if they may mix.
std::optional<std::int64_t> rows_after(const Op& op, const Level& level, const Dims& result) {
  const Footprint& footprint = op.form.footprint;
  std::optional<Samples> found;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Tensor& input = *op.inputs[i].tensor;
    const Tangent* tangent = tangent_at(input, level);
    if (tangent == nullptr || tangent->rows == 0) continue;
    const Samples rows{level.rows, tangent->rows};
    const bool known = footprint.kind == Footprint::Kind::Regrouped ||
                       (footprint.kind != Footprint::Kind::Unknown && rows.dim_in(input.shape()));
    if (!known || count(result) == 0) return 0;
    std::optional<Samples> there = rows.after(footprint, input.shape(), result);
    if (footprint.is_weight(i)) {
      if (footprint.product == Footprint::Product::None) return 0;
      // Only a weight's outputs are carried, to the last dimension.
      const std::size_t outputs = i == 1 && footprint.product == Footprint::Product::InOut ? 1 : 0;
      there = rows.dim_in(input.shape()) == outputs
                  ? std::optional(
                        Samples{rows.count, rows.stride / axis_of(input.shape(), outputs).inner})
                  : std::nullopt;
    }
    if (!there && footprint.may_only_move) return 0;
    if (!there || found.value_or(*there) != *there) return {};
    found = there;
  }
  return found ? found->stride : 0;
}

std::vector<Tangent> through(const Op& op, const Level& level) {
  if (op.is_diagonal() && !op.form.meets) return {through_elements(op, level)};
  const std::vector<Tensor> firsts = parts_of(op, level, &Tangent::first);
  const Footprint& footprint = op.form.footprint;
  Tensor first;
  if (footprint.kind == Footprint::Kind::Regrouped) {
    first = reshape(expand(firsts[0], stacked(op.inputs[0].tensor->shape(), level)),
                    stacked(op.results[0].shape(), level));
  } else if (footprint.product != Footprint::Product::None && !firsts[1].defined() &&
             !firsts[2].defined()) {
    first = through_product(op, firsts);
  } else {
    return direction_by_direction(op, level);
  }
  return {{level.id, first, tangents_of(op, parts_of(op, level, &Tangent::second))[0]}};
}

}  // namespace

std::vector<Tangent> laplacians_of(const Op& op, const Level& level) {
  const char* mixed_by = nullptr;
  for (const Argument input : op.inputs) {
    const Tangent* tangent = tangent_at(*input.tensor, level);
    if (tangent != nullptr && mixed_by == nullptr) mixed_by = tangent->mixed_by;
  }
  std::vector<Tangent> tangents = through(op, level);
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].first.defined()) continue;
    const std::optional<std::int64_t> rows = rows_after(op, level, op.results[i].shape());
    tangents[i].rows = rows.value_or(0);
    tangents[i].mixed_by = mixed_by == nullptr && !rows ? op.name : mixed_by;
  }
  return tangents;
}

}  // namespace shardgrad::detail
