#include "shardgrad/sharding/units/plan.h"

#include <algorithm>
#include <map>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/policy/grouping.h"

namespace shardgrad::detail {
namespace {

constexpr std::size_t kDefaultBytes = std::size_t{32} << 20;
/// Three units of the default size, with their padding.
constexpr std::size_t kMostSideBySide = std::size_t{100} << 20;

Plan form(const Parameters& parameters, std::size_t unit_bytes, const Placement& placement) {
  std::vector<NamedSize> sizes;
  for (const auto& [name, tensor] : parameters) {
    sizes.push_back({name, array_of("shard", tensor).bytes()});
  }
  Plan plan{{}, {}, placement, {.unit_bytes = unit_bytes, .group_size = placement.group_size}};
  for (const auto& group : form_units(sizes, unit_bytes)) {
    std::map<std::pair<DType, bool>, std::vector<const Parameters::Entry*>> kinds;
    for (const std::size_t i : group) {
      const Parameters::Entry& entry = parameters.begin()[static_cast<std::ptrdiff_t>(i)];
      kinds[{entry.second.dtype(), entry.second.requires_grad()}].push_back(&entry);
    }
    for (const auto& [kind, entries] : kinds) {
      const auto& unit = plan.units.emplace_back(std::make_shared<Unit>());
      std::vector<std::int64_t> counts;
      for (const Parameters::Entry* entry : entries) {
        counts.push_back(entry->second.numel());
        plan.newcomers.push_back({entry->second, unit, unit->members.size()});
        unit->members.emplace_back(entry->first);
      }
      unit->dtype = kind.first;
      unit->frozen = !kind.second;
      unit->placement = placement;
      unit->layout =
          std::make_shared<Layout>(counts, placement.group_size, placement.replicas().size);
    }
  }
  return plan;
}

/// The units, at the size of their copies or of their gradients.
std::vector<Grouped> grouped(const Plan& plan, bool gradients) {
  std::vector<Grouped> units;
  for (const std::shared_ptr<Unit>& unit : plan.units) {
    const DType dtype = gradients ? widened(unit->dtype) : unit->dtype;
    Grouped& one = units.emplace_back(Grouped{{}, unit->layout->size() * element_size(dtype)});
    for (const Member& member : unit->members) one.names.emplace_back(member.name);
  }
  return units;
}

std::string divisors_of(int number) {
  std::string divisors = "1";
  for (int i = 2; i <= number; ++i) {
    if (number % i == 0) divisors += text(", {}", i);
  }
  return divisors;
}

/// A small model may stay whole, but not the many copies that unrolled steps make of it.
std::size_t least_budget(const std::vector<Grouped>& units, std::size_t copies) {
  return std::min(kDefaultBytes, copies * bytes_of_largest(units, units.size()));
}

std::size_t default_gather_budget(std::vector<Grouped> units) {
  const std::size_t least = least_budget(units, 2);
  const std::size_t for_layers = std::max(bytes_of_largest(units, 3), bytes_side_by_side(units));
  // A loop over tensors goes back and forth between a unit and those of its gradients and state.
  std::erase_if(units, [](const Grouped& unit) { return unit.names.size() == 1; });
  return std::max({least, for_layers, 3 * bytes_of_largest(units, 1)});
}

std::size_t default_gradient_budget(const std::vector<Grouped>& units) {
  return std::max({least_budget(units, 1), bytes_of_largest(units, 2), bytes_side_by_side(units)});
}

}  // namespace

Plan plan_units(const Parameters& parameters, const ShardOptions& options, Placement placement) {
  placement.group_size = options.group_size.value_or(placement.ranks);
  if (placement.group_size < 1 || placement.ranks % placement.group_size != 0) {
    fail("shard: group_size is {}, which does not divide the World's size of {}; choose from {}",
         placement.group_size, placement.ranks, divisors_of(placement.ranks));
  }
  Plan plan = form(parameters, options.unit_bytes.value_or(kDefaultBytes), placement);
  while (!options.unit_bytes && bytes_side_by_side(grouped(plan, false)) > kMostSideBySide) {
    plan = form(parameters, *plan.options.unit_bytes / 2, placement);
  }
  const std::size_t gathers =
      options.gather_budget.value_or(default_gather_budget(grouped(plan, false)));
  const std::size_t gradients =
      options.gradient_budget.value_or(default_gradient_budget(grouped(plan, true)));
  plan.options.offload = options.offload;
  plan.options.gather_budget = gathers;
  plan.options.gradient_budget = gradients;
  const auto budgets = std::make_shared<Budgets>(Budgets{{gathers}, {gradients}});
  for (const std::shared_ptr<Unit>& unit : plan.units) unit->budgets = budgets;
  return plan;
}

}  // namespace shardgrad::detail
