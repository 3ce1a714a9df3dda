#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/policy/grouping.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr std::size_t kDefaultBytes = std::size_t{32} << 20;
constexpr std::int64_t kBroadcastElements = std::int64_t{1} << 20;

/// A parameter, and the member that it becomes.
struct Newcomer {
  TensorImpl* impl;
  std::shared_ptr<Unit> unit;
  std::size_t index;
  bool changed = false;  ///< Whether rank 0's values may differ from those that this rank had.
};

void check_shardable(const Parameters& parameters, Device device) {
  std::set<const Storage*> storages;
  for (const auto& [name, tensor] : parameters) {
    if (!tensor.defined()) fail("shard: '{}' is undefined", name);
    const TensorImpl& impl = impl_of("shard", tensor);
    if (tensor.is_sharded()) {
      fail("shard: '{}' is sharded already; shard each parameter once", name);
    }
    if (impl.node || !impl.array.whole() || !storages.insert(impl.array.storage.get()).second) {
      fail("shard: '{}' is a view or has a graph; shard the tensor behind it, or a detached clone",
           name);
    }
    if (impl.grad.defined()) fail("shard: '{}' has a gradient; call zero_grad first", name);
    if (tensor.device() != device) {
      fail(
          "shard: '{}' is on {}, but this rank is on {}; make the World before the model, or move "
          "the model with to(world.device())",
          name, tensor.device(), device);
    }
  }
}

Meeting meeting_for(const Parameters& parameters, const ShardOptions& options) {
  Digest model;
  for (const auto& [name, tensor] : parameters) {
    model.add(name);
    if (!tensor.defined()) continue;
    model.add(static_cast<std::uint64_t>(tensor.dtype())).add(tensor.requires_grad() ? 1 : 0);
    model.add(tensor.shape());
  }
  Meeting meeting("shard");
  meeting.with("tensors", static_cast<double>(parameters.size()));
  meeting.with("elements", static_cast<double>(parameters.numel()));
  meeting.with("the model's names, shapes, dtypes and frozen parts", model);
  if (options.unit_bytes) meeting.with("unit_bytes", static_cast<double>(*options.unit_bytes));
  return meeting;
}

std::size_t default_budget(const std::vector<std::shared_ptr<Unit>>& units, std::size_t count,
                           bool gradients) {
  std::vector<std::size_t> sizes;
  sizes.reserve(units.size());
  for (const auto& unit : units) {
    sizes.push_back(unit->layout->size() *
                    element_size(gradients ? widened(unit->dtype) : unit->dtype));
  }
  std::sort(sizes.rbegin(), sizes.rend());
  sizes.resize(count);
  return std::max(kDefaultBytes, std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}));
}

/// Forms the units, with no pieces yet. Frozen parameters go in units of their own, so that no
/// gradient is moved for them.
std::vector<std::shared_ptr<Unit>> plan(const Parameters& parameters, const ShardOptions& options,
                                        const std::shared_ptr<const Placement>& placement,
                                        std::vector<Newcomer>& newcomers) {
  std::vector<NamedSize> sizes;
  for (const auto& [name, tensor] : parameters) {
    sizes.push_back({name, array_of("shard", tensor).bytes()});
  }
  std::vector<std::shared_ptr<Unit>> units;
  for (const auto& group : form_units(sizes, options.unit_bytes.value_or(kDefaultBytes))) {
    std::map<std::pair<DType, bool>, std::vector<const Parameters::Entry*>> kinds;
    for (const std::size_t i : group) {
      const Parameters::Entry& entry = parameters.begin()[static_cast<std::ptrdiff_t>(i)];
      kinds[{entry.second.dtype(), entry.second.requires_grad()}].push_back(&entry);
    }
    for (const auto& [kind, entries] : kinds) {
      const auto& unit = units.emplace_back(std::make_shared<Unit>());
      std::vector<std::int64_t> counts;
      for (const Parameters::Entry* entry : entries) {
        counts.push_back(entry->second.numel());
        newcomers.push_back({&impl_of("shard", entry->second), unit, unit->members.size()});
        unit->members.emplace_back(entry->first);
      }
      unit->dtype = kind.first;
      unit->placement = placement;
      unit->layout = std::make_shared<Layout>(counts, placement->holders);
    }
  }
  return units;
}

ShardOptions resolved(const ShardOptions& options,
                      const std::vector<std::shared_ptr<Unit>>& units) {
  return {options.unit_bytes.value_or(kDefaultBytes),
          options.gather_budget.value_or(default_budget(units, 3, false)),
          options.gradient_budget.value_or(default_budget(units, 2, true))};
}

bool same(const std::optional<Recipe>& own, const Recipe& root) {
  return own && own->kind == root.kind && own->a == root.a && own->b == root.b &&
         own->key.seed == root.key.seed && own->key.sequence == root.key.sequence;
}

/// Fills a piece from rank 0's tensor, a bounded number of elements at a time.
void broadcast_values(Newcomer& newcomer, Communicator& ranks) {
  const Array flat = newcomer.impl->array.flat();
  const Array& piece = newcomer.unit->members[newcomer.index].piece();
  const Range wanted = newcomer.unit->own_elements(newcomer.index);
  // Only a graph or a view could tell that the values changed.
  const bool compares = ranks.rank() != 0 && flat.storage.use_count() > 2;
  for (std::int64_t at = 0; at < flat.size(); at += kBroadcastElements) {
    const Array chunk = flat.sliced(0, at, std::min(kBroadcastElements, flat.size() - at));
    std::vector<std::byte> own(chunk.bytes());
    if (ranks.rank() == 0 || compares) download(own.data(), chunk);
    std::vector<std::byte> root = own;
    ranks.broadcast(root, 0);
    newcomer.changed = newcomer.changed || root != own;
    const std::int64_t begin = std::max(at, wanted.begin);
    const std::int64_t end = std::min(at + chunk.size(), wanted.end);
    if (begin >= end) continue;
    upload(piece.sliced(0, begin - wanted.begin, end - begin),
           root.data() + (begin - at) * element_size(flat.dtype()));
  }
}

}  // namespace

void shard(const Parameters& parameters, World& world, const ShardOptions& options) {
  Shards& shards = *world.shards_;
  Coordinator& coordinator = shards.coordinator();
  std::vector<Newcomer> newcomers;
  std::vector<std::shared_ptr<Unit>> units;
  shards.all_or_none(meeting_for(parameters, options), [&] {
    check_shardable(parameters, world.device());
    units = plan(parameters, options, coordinator.everyone(), newcomers);
    const ShardOptions chosen = resolved(options, units);
    const auto budgets =
        std::make_shared<Budgets>(Budgets{{*chosen.gather_budget}, {*chosen.gradient_budget}});
    for (const Newcomer& newcomer : newcomers) {
      Unit& unit = *newcomer.unit;
      unit.budgets = budgets;
      unit.members[newcomer.index].set_piece(unit.new_piece("shard", newcomer.index));
    }
  });

  // Where rank 0 has a recipe, it is enough to send that.
  std::vector<std::optional<Recipe>> recipes;
  recipes.reserve(newcomers.size());
  for (const Newcomer& newcomer : newcomers) {
    recipes.push_back(recipe_of(*newcomer.impl->array.storage));
  }
  static_assert(std::is_trivially_copyable_v<std::optional<Recipe>>);
  coordinator.ranks().broadcast(std::as_writable_bytes(std::span(recipes)), 0);
  for (std::size_t i = 0; i < newcomers.size(); ++i) {
    if (!recipes[i]) broadcast_values(newcomers[i], coordinator.ranks());
  }
  shards.all_or_none("shard", [&] {
    for (std::size_t i = 0; i < newcomers.size(); ++i) {
      if (!recipes[i]) continue;
      Newcomer& newcomer = newcomers[i];
      newcomer.changed = !same(recipe_of(*newcomer.impl->array.storage), *recipes[i]);
      generate(*recipes[i], newcomer.unit->own_elements(newcomer.index).begin,
               newcomer.unit->members[newcomer.index].piece());
    }
  });

  for (const std::shared_ptr<Unit>& unit : units) coordinator.units().add(unit);
  for (const Newcomer& newcomer : newcomers) {
    const StoragePtr& storage = newcomer.impl->array.storage;
    if (newcomer.changed) storage->bump_version();
    shards.bind(storage, newcomer.unit, newcomer.index);
    newcomer.impl->sharded_leaf = true;
  }
}

ShardOptions resolve_shard_options(const Parameters& parameters, const World& world,
                                   const ShardOptions& options) {
  std::vector<Newcomer> unused;
  return resolved(options,
                  plan(parameters, options, world.shards_->coordinator().everyone(), unused));
}

}  // namespace shardgrad
