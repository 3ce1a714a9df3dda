#include "tests/sharding/support/stage.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/runtime/ranks/digest.h"
#include "shardgrad/runtime/scoped.h"
#include "shardgrad/sharding/policy/grouping.h"
#include "shardgrad/sharding/units/layout.h"

namespace testing {
namespace {

/// Lends this process's generator to the rank that it plays.
class Role : sg::detail::Immovable {
 public:
  Role(int rank, std::uint64_t& draws) : draws_(draws) {
    sg::RngState state = sg::get_rng_state();
    state.rank_draws = draws;
    sg::set_rng_state(state);
    sg::detail::set_random_rank(rank);
  }
  ~Role() {
    draws_ = sg::get_rng_state().rank_draws;
    sg::detail::set_random_rank(world().rank());
  }

 private:
  std::uint64_t& draws_;
};

std::int64_t sum_over_ranks(std::uint64_t count) {
  const sg::Tensor own = sg::from_vector<std::int64_t>({static_cast<std::int64_t>(count)});
  return world().all_reduce(own).item<std::int64_t>();
}

}  // namespace

Stage::Stage(Sharding sharding) : sharding_(std::move(sharding)), rank_draws_(world().size()) {
  sg::manual_seed(0);
}

void Stage::shard(const sg::Parameters& parameters) const {
  if (sharded()) sg::shard(parameters, world(), sharding_(parameters));
}

void Stage::each_rank(const std::function<void(int)>& work) {
  if (sharded()) return work(world().rank());
  for (int rank = 0; rank < world().size(); ++rank) {
    const sg::detail::Scoped playing(playing_, rank);
    const Role role(rank, rank_draws_[rank]);
    work(rank);
  }
}

void Stage::backward(const sg::Tensor& loss, bool retain_graph) const {
  (sharded() ? loss : loss / world().size()).backward({.retain_graph = retain_graph});
}

sg::Tensor Stage::objective(const std::function<sg::Tensor(int)>& loss) {
  return sharded() ? loss(world().rank()) : all_reduce(loss) / world().size();
}

sg::Tensor Stage::all_reduce(const std::function<sg::Tensor(int)>& term) {
  if (sharded()) return world().all_reduce(term(world().rank()));
  sg::Tensor total;
  each_rank([&](int rank) { total = rank == 0 ? term(rank) : total + term(rank); });
  return total;
}

void Stage::train(const sg::Parameters& parameters, int steps,
                  const std::function<void(int, int)>& work) {
  std::optional<sg::PerRank> plays_all_ranks;
  if (!sharded()) plays_all_ranks.emplace();
  sg::optim::AdamW optimizer(parameters, {.lr = 1e-2, .eps = 1e-6});
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    each_rank([&](int rank) { work(step, rank); });
    optimizer.step();
    note(fmt::format("step {}, gradient", step), parameters.grads());
    note(fmt::format("step {}, parameter", step), parameters);
  }
}

void Stage::note(const std::string& label, const sg::Tensor& tensor) {
  if (playing_ && *playing_ != world().rank()) return;
  const sg::WorldStats before = world().stats();
  // Kept on the host, where it does not count against a GPU.
  notes_.emplace_back(label, tensor.defined()
                                 ? sg::from_vector(tensor.to_vector<double>(), tensor.shape(),
                                                   {.device = sg::Device::cpu()})
                                 : sg::Tensor());
  cost_of_notes_.gathers += world().stats().gathers - before.gathers;
  cost_of_notes_.evictions += world().stats().evictions - before.evictions;
}

void Stage::note(const std::string& label, const sg::Parameters& tensors) {
  for (const auto& [name, tensor] : tensors) note(fmt::format("{} '{}'", label, name), tensor);
}

std::string Stage::difference_from(const Stage& other) const {
  for (std::size_t i = 0; i < std::min(notes_.size(), other.notes_.size()); ++i) {
    const auto& [label, value] = notes_[i];
    const auto& [other_label, other_value] = other.notes_[i];
    if (label != other_label) return fmt::format("note {} is {}, not {}", i, label, other_label);
    // Two runs that have both gone to NaN would agree on anything.
    if (value.defined() && sg::any(sg::isnan(value)).item<bool>()) {
      return fmt::format("note {}, {}, holds a NaN", i, label);
    }
    const double gap = distance(value, other_value);
    if (gap > 1e-10) return fmt::format("note {}, {}, is off by {}", i, label, gap);
  }
  return notes_.size() == other.notes_.size() ? "" : "the numbers of notes differ";
}

std::vector<std::size_t> unit_sizes(const sg::Parameters& parameters, std::size_t unit_bytes) {
  const std::vector<sg::Tensor> tensors = parameters.tensors();
  std::vector<sg::detail::NamedSize> named;
  for (const auto& [name, tensor] : parameters) {
    named.push_back({name, tensor.numel() * sg::element_size(tensor.dtype())});
  }
  std::vector<std::size_t> sizes;
  for (const auto& group : sg::detail::form_units(named, unit_bytes)) {
    std::vector<std::int64_t> counts(group.size());
    for (std::size_t i = 0; i < group.size(); ++i) counts[i] = tensors[group[i]].numel();
    sizes.push_back(sg::detail::Layout(counts, world().size()).size() *
                    sg::element_size(tensors[group[0]].dtype()));
  }
  std::sort(sizes.rbegin(), sizes.rend());
  return sizes;
}

sg::ShardOptions with_budgets(std::size_t bytes) {
  return {.unit_bytes = 0, .gather_budget = bytes, .gradient_budget = bytes};
}

std::vector<sg::Offload> offloads() {
  std::vector all{sg::Offload::to_folder(std::filesystem::temp_directory_path())};
  if (world().device() != sg::Device::cpu()) all.push_back(sg::Offload::to_host());
  return all;
}

std::vector<int> group_sizes() {
  std::vector<int> sizes;
  for (int size = 1; size <= world().size(); ++size) {
    if (world().size() % size == 0) sizes.push_back(size);
  }
  return sizes;
}

bool equal_on_all_ranks(const sg::Parameters& tensors) {
  sg::detail::Digest digest;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;
    const std::vector<double> values = tensor.to_vector<double>();
    digest.add(name).add(std::as_bytes(std::span(values)));
  }
  const sg::Tensor own = sg::from_vector<std::int64_t>({static_cast<std::int64_t>(digest.value())});
  return sg::all(world().all_gather(own) == own).item<bool>();
}

void check_at_every_budget(const std::function<void(Stage&)>& program) {
  Stage unsharded;
  {
    const sg::PerRank plays_all_ranks;
    program(unsharded);
  }

  struct Traffic {
    std::int64_t gathers;
    std::int64_t evictions;
  };
  const auto run = [&](const char* budget, const Sharding& sharding) {
    INFO("budget: " << budget);
    world().barrier();
    world().reset_stats();
    Stage stage(sharding);
    program(stage);
    const std::string difference = stage.difference_from(unsharded);
    INFO(difference);
    CHECK(difference.empty());
    world().barrier();
    const sg::WorldStats stats = world().stats();
    CHECK(stats.claimed_units + stats.gathered_bytes + stats.gradient_bytes == 0);
    return Traffic{sum_over_ranks(stats.gathers - stage.cost_of_notes().gathers),
                   sum_over_ranks(stats.evictions - stage.cost_of_notes().evictions)};
  };
  run("default", [](const sg::Parameters&) { return sg::ShardOptions{}; });
  const Traffic unlimited =
      run("unlimited", [](const sg::Parameters&) { return with_budgets(SIZE_MAX); });
  const Traffic zero = run("zero", [](const sg::Parameters&) { return with_budgets(0); });
  const auto two_units = [](int group_size) {
    return [group_size](const sg::Parameters& parameters) {
      const std::vector<std::size_t> sizes = unit_sizes(parameters, 0);
      sg::ShardOptions options = with_budgets(sizes.at(0) + sizes.at(1));
      options.group_size = group_size;
      return options;
    };
  };
  Traffic two{};
  for (const int group_size : group_sizes()) {
    CAPTURE(group_size);
    two = run("two units", two_units(group_size));
  }
  run("offloaded", [&](const sg::Parameters& parameters) {
    sg::ShardOptions options = two_units(world().size())(parameters);
    options.offload = offloads().back();
    return options;
  });
  CHECK(unlimited.evictions == 0);
  CHECK(zero.evictions > 0);
  CHECK(two.evictions > 0);
  CHECK(zero.gathers > unlimited.gathers);
  CHECK(two.gathers > unlimited.gathers);
}

sg::Tensor hooked(const sg::Tensor& x, const std::function<void()>& hook) {
  using Tensors = std::vector<sg::Tensor>;
  const sg::Function function{
      .name = "hook",
      .forward = [](sg::FunctionContext&, const Tensors& inputs) { return inputs; },
      .backward =
          [hook](const sg::FunctionContext&, const Tensors& cotangents) {
            hook();
            return cotangents;
          },
      .trust_backward = true};
  return function({x})[0];
}

sg::Tensor tripwire(const sg::Tensor& x) {
  return hooked(x, [] { throw sg::Error("tripped"); });
}

}  // namespace testing
