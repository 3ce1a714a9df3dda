#include <algorithm>
#include <set>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/files/backed.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/offload/home.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "shardgrad/sharding/units/plan.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr std::int64_t kBroadcastElements = std::int64_t{1} << 20;

using Newcomer = Plan::Newcomer;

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

/// Its flag says whether any tensor is still in a file.
Meeting meeting_for(const Parameters& parameters, const ShardOptions& options, int ranks) {
  Digest model;
  bool has_files = false;
  for (const auto& [name, tensor] : parameters) {
    model.add(name);
    if (!tensor.defined()) continue;
    model.add(static_cast<std::uint64_t>(tensor.dtype())).add(tensor.requires_grad() ? 1 : 0);
    model.add(tensor.shape());
    has_files = has_files || is_in_file(*array_of("shard", tensor).storage);
  }
  Meeting meeting("shard");
  meeting.with("tensors", static_cast<double>(parameters.size()));
  meeting.with("elements", static_cast<double>(parameters.numel()));
  meeting.with("the model's names, shapes, dtypes and frozen parts", model);
  if (options.unit_bytes) meeting.with("unit_bytes", static_cast<double>(*options.unit_bytes));
  const int group_size = options.group_size.value_or(ranks);
  if (group_size != ranks) meeting.with("group_size", group_size);
  return meeting.flag(has_files);
}

/// Null for the device's memory.
std::shared_ptr<Home> home_for(const std::optional<Offload>& offload, Device device,
                               Shards& shards) {
  if (!offload) return nullptr;
  if (!offload->folder) return device == Device::cpu() ? nullptr : Home::on_host(device);
  // The others may be waiting for this rank's section, where no exception can reach them.
  return Home::in_folder(*offload->folder, device, [&shards](const std::string& message) {
    if (shards.size() > 1) shards.coordinator().ranks().end_job(message);
    throw Error(message);
  });
}

Array first_piece(const Storage& whole, const Unit& unit, std::size_t member) {
  const Array borrowed = unit.frozen && unit.placement.home
                             ? unit.placement.home->borrow(whole, unit.own_elements(member))
                             : Array();
  return borrowed.defined() ? borrowed : unit.new_piece("shard", member);
}

bool same(const std::optional<Recipe>& own, const Recipe& root) {
  return own && own->kind == root.kind && own->a == root.a && own->b == root.b &&
         own->key.seed == root.key.seed && own->key.sequence == root.key.sequence &&
         own->precision == root.precision;
}

/// Whether this rank reads its own values: to send them, or to see whether rank 0's differ. Only a
/// graph or a view could tell that they changed.
bool reads_values(const Array& array, int rank) {
  return rank == 0 || array.storage.use_count() > 1;
}

/// Fills a piece from rank 0's tensor, a bounded number of elements at a time. Returns whether that
/// may change this rank's values.
bool broadcast_values(const Newcomer& newcomer, Communicator& ranks) {
  const bool reads = reads_values(array_of("shard", newcomer.tensor), ranks.rank());
  const Array flat = array_of("shard", newcomer.tensor).flat();
  const Array& piece = newcomer.unit->members[newcomer.index].piece();
  const Range wanted = newcomer.unit->own_elements(newcomer.index);
  bool changed = false;
  for (std::int64_t at = 0; at < flat.size(); at += kBroadcastElements) {
    const Array chunk = flat.sliced(0, at, std::min(kBroadcastElements, flat.size() - at));
    std::vector<std::byte> own(chunk.bytes());
    if (reads) download(own.data(), chunk);
    std::vector<std::byte> root = own;
    ranks.broadcast(root, 0);
    changed = changed || root != own;
    const std::int64_t begin = std::max(at, wanted.begin);
    const std::int64_t end = std::min(at + chunk.size(), wanted.end);
    if (begin >= end) continue;
    upload(piece.sliced(0, begin - wanted.begin, end - begin),
           root.data() + (begin - at) * element_size(flat.dtype()));
  }
  return changed;
}

}  // namespace

void shard(const Parameters& parameters, World& world, const ShardOptions& options) {
  Shards& shards = *world.shards_;
  Coordinator& coordinator = shards.coordinator();
  Communicator& ranks = coordinator.ranks();
  Plan plan;
  const std::vector<Newcomer>& newcomers = plan.newcomers;
  std::vector<std::optional<Recipe>> recipes;
  std::vector<Part> parts;
  const bool has_files = shards.all_or_none(meeting_for(parameters, options, ranks.size()), [&] {
    check_shardable(parameters, world.device());
    Placement placement = coordinator.everyone();
    placement.home = home_for(options.offload, world.device(), shards);
    plan = plan_units(parameters, options, placement);
    for (const auto& [tensor, unit, index] : newcomers) {
      const Storage& whole = *array_of("shard", tensor).storage;
      unit->members[index].set_piece(first_piece(whole, *unit, index));
      recipes.push_back(recipe_of(whole));
      parts.push_back({&whole, unit->own_elements(index).begin, unit->members[index].piece()});
    }
  });

  // Where rank 0 has a recipe, it is enough to send that.
  static_assert(std::is_trivially_copyable_v<std::optional<Recipe>>);
  ranks.broadcast(std::as_writable_bytes(std::span(recipes)), 0);
  std::vector<bool> read;
  shards.all_or_none("shard", [&] {
    read.resize(parts.size());
    if (has_files) read = read_backed_parts(shards, parts, plan.placement.replica());
    for (std::size_t i = 0; i < newcomers.size(); ++i) {
      const Array& array = array_of("shard", newcomers[i].tensor);
      if (Offloaded* piece = offloaded(parts[i].place); piece != nullptr && !read[i]) {
        piece->secure();
      }
      if (recipes[i]) {
        generate(*recipes[i], parts[i].first, parts[i].place);
      } else if (!read[i] && reads_values(array, ranks.rank())) {
        const Pins computed("shard", {reading(array)});  // this rank's may be deferred
      }
    }
  });

  shards.commit([&] {
    coordinator.connect(plan.placement);
    coordinator.note_sharding();
    for (const std::shared_ptr<Unit>& unit : plan.units) coordinator.units().add(unit);
    for (std::size_t i = 0; i < newcomers.size(); ++i) {
      TensorImpl& impl = impl_of("shard", newcomers[i].tensor);
      const StoragePtr& storage = impl.array.storage;
      if (recipes[i] ? !same(recipe_of(*storage), *recipes[i])
                     : !read[i] && broadcast_values(newcomers[i], ranks)) {
        storage->bump_version();
      }
      shards.bind(storage, newcomers[i].unit, newcomers[i].index);
      impl.sharded_leaf = true;
    }
  });
}

ShardOptions resolve_shard_options(const Parameters& parameters, const World& world,
                                   const ShardOptions& options) {
  return plan_units(parameters, options, world.shards_->coordinator().everyone()).options;
}

}  // namespace shardgrad
