#include "shardgrad/autograd/elementwise.h"

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/rules/blocks.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kOp = "update_elementwise";

bool overlap_in_part(const Array& a, const Array& b) {
  return a.storage == b.storage && a.offset != b.offset && std::abs(a.offset - b.offset) < a.size();
}

/// This rank's elements of the tensors of one name.
Blocks::Rows rows_of(const std::string& name, std::span<const Tensor> tensors,
                     std::size_t targets) {
  Blocks::Rows rows{{}, targets};
  const Array& first = optional_array_of(tensors.front());
  for (const Tensor& tensor : tensors) {
    const bool target = rows.arrays.size() < targets;
    if (!tensor.defined()) {
      if (target) fail("{}: the target '{}' is undefined; start from sg::zeros_like", kOp, name);
      rows.arrays.push_back(
          filled({}, 0, first.dtype(), first.device()).expanded(rows.arrays.front().shape));
      continue;
    }
    const Array& array = array_of(kOp, tensor);
    if ((array.storage->sharded() || first.storage->sharded()) && !sharded_alike(first, array)) {
      fail(
          "{}: the tensors '{}' are not sharded in the same way; make them by clone() or "
          "sg::zeros_like",
          kOp, name);
    }
    if (loses_derivative(tensor)) {
      fail("{}: '{}' has a graph, and an in-place write cannot be recorded; hold an sg::NoGrad",
           kOp, name);
    }
    if (target && !array.dense()) {
      fail("{}: the target '{}' is strided; make it contiguous()", kOp, name);
    }
    if (target) secure_for_write(kOp, array);
    const Array row =
        (array.storage->sharded() ? owners_of(array).local(array) : densified(array)).flat();
    for (std::size_t i = 0; i < std::min(targets, rows.arrays.size()); ++i) {
      if (overlap_in_part(rows.arrays[i], row)) {
        fail("{}: the tensors '{}' overlap; use a clone()", kOp, name);
      }
    }
    rows.arrays.push_back(row);
  }
  rows.are_of(first);
  return rows;
}

}  // namespace

void update_elementwise(const std::vector<Parameters>& targets,
                        const std::vector<Parameters>& operands,
                        const std::function<void(const std::vector<Tensor>&)>& rule) {
  if (targets.empty() || !rule) fail("{}: it needs a rule, and a set of targets", kOp);
  std::vector<Parameters> sets = targets;
  sets.insert(sets.end(), operands.begin(), operands.end());
  checked_by_all(kOp, sets.front().tensors(), [&] {
    for (const Parameters& set : sets) check_alike(kOp, sets.front(), set);
    for (const Parameters& set : targets) {
      Invocation::require_inside(kOp, set.tensors());
      refuse_unsharded_steps(kOp, set);
    }
  });
  std::vector<Tensor> tensors;  // those of each name together
  for (std::size_t i = 0; i < sets.front().size(); ++i) {
    for (const Parameters& set : sets) tensors.push_back(set[i]);
  }
  const auto apply = [&](std::span<const Array> block) {
    std::vector<Tensor> vectors;
    for (const Array& array : block) vectors.push_back(wrap(array));
    rule(vectors);
  };

  Owners& owners =
      meet_on(Meeting(kOp).with("targets", static_cast<double>(targets.size())), tensors);
  Blocks blocks(kOp);
  std::vector<Blocks::Rows> all;
  blocks.rehearse_all(owners, "the rule of update_elementwise", [&] {
    for (const auto& [name, tensor] : sets.front()) {
      const auto alike = std::span(tensors).subspan(all.size() * sets.size(), sets.size());
      blocks.rehearse(all.emplace_back(rows_of(name, alike, targets.size())), apply);
    }
  });
  owners.commit([&] {
    for (const Blocks::Rows& rows : all) blocks.perform(rows, apply);
    for (const Parameters& set : targets) {
      for (const auto& [name, tensor] : set) owners.written(array_of(kOp, tensor));
    }
  });
}

}  // namespace shardgrad
