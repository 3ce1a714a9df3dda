#include "shardgrad/autograd/rules/derived_rules.h"

#include <algorithm>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

/// Takes apart [a's blocks, b's blocks, a's numbers, b's numbers], and gives a and b.
std::pair<Bundle, Bundle> unzipped(const Bundle& all, std::size_t a_blocks, std::size_t b_blocks,
                                   std::size_t a_numbers) {
  std::pair<Bundle, Bundle> parts;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::size_t blocks = a_blocks + b_blocks;
    const bool of_a = i < a_blocks || (i >= blocks && i < blocks + a_numbers);
    (of_a ? parts.first : parts.second).push_back(all[i]);
  }
  return parts;
}

}  // namespace

SectionRule derivative_of(SectionRule rule, Listing operands, Listing results,
                          std::vector<std::optional<DType>> types, std::vector<bool> wanted) {
  const std::size_t totals = operands.numbers();
  const bool linear = rule.linear;
  auto apply = [rule = std::move(rule), operands = std::move(operands),
                results = std::move(results), types = std::move(types),
                wanted = std::move(wanted)](SectionRule::Place place, const Bundle& all) {
    auto [inputs, cotangents] = unzipped(all, operands.size_of(place.bundle),
                                         results.size_of(place.bundle), operands.numbers());
    Pass pass(
        {.retain_graph = is_grad_enabled(), .create_graph = is_grad_enabled(), .within_op = true});
    const Scoped recorded(this_thread.records, true);
    const Tensor& like = *std::find_if(all.begin(), all.end(), std::mem_fn(&Tensor::defined));
    Bundle variables(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t position = operands.position(place.bundle, i);
      if (const std::optional<DType>& type = types[position]; type && rule.linear) {
        inputs[i] = wrap(filled({}, 0, *type, like.device()).expanded(like.shape()));
      }
      if (!wanted[position]) continue;
      variables[i] = inputs[i] = alias(inputs[i]).requires_grad_();
      pass.capture(variables[i]);
    }
    for (std::size_t i = 0; const Tensor& result : rule.apply(place, inputs)) {
      if (result.defined() && cotangents[i].defined()) pass.start_at(result, cotangents[i]);
      ++i;
    }
    pass.run();
    for (Tensor& variable : variables) variable = pass.captured(variable);
    return variables;
  };
  return {std::move(apply), linear, totals};
}

SectionRule tangent_of(SectionRule rule, Listing operands) {
  const std::size_t totals = rule.totals;
  auto apply = [rule = std::move(rule), operands = std::move(operands)](SectionRule::Place place,
                                                                        const Bundle& all) {
    const std::size_t blocks = operands.size_of(place.bundle);
    auto [inputs, tangents] = unzipped(all, blocks, blocks, operands.numbers());
    const std::shared_ptr<const Level> level = Level::make(true);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (tangents[i].defined()) {
        set_tangent(inputs[i] = alias(inputs[i]), {level->id, tangents[i]});
      }
    }
    const OpenLevel open(level);
    Bundle results = rule.apply(place, inputs);
    for (Tensor& result : results) {
      const Tangent* tangent = tangent_at(result, *level);
      result = tangent != nullptr ? Tensor(tangent->first) : Tensor();
    }
    return results;
  };
  return {std::move(apply), false, totals};
}

}  // namespace shardgrad::detail
