// Language models whose sequences a team shares, and whose shards are offloaded.

#include <filesystem>
#include "tests/models/support/folders.h"
#include "tests/support/limit.h"

using namespace testing;

namespace {

struct Rows {
  sg::Tensor ids, mask{}, places{};

  Rows share(const sg::Ranks& team) const {
    const auto own = [&](const sg::Tensor& all) {
      return all.defined() ? team.share(all, 1) : all;
    };
    return {own(ids), own(mask), own(places)};
  }
};

/// Plain, packed with padding, or shorter than the team.
Rows rows_of_kind(int kind) {
  const sg::Tensor ids = 20 + sg::remainder(sg::arange(26).reshape({2, 13}) * 37, 200);
  if (kind % 3 == 0) return {ids};
  if (kind % 3 == 2) return {ids.slice(1, 0, 2)};
  const sg::Tensor places = sg::remainder(sg::arange(13) + sg::from_vector<int>({0, 5}, {2, 1}), 7);
  return {ids, sg::arange(13) >= sg::from_vector<int>({0, 2}, {2, 1}), places};
}

/// A loss with two nested penalties, and so the gradient of a third order.
sg::Parameters third_order(const CausalLM& model, const Rows& rows) {
  const sg::Ranks& team = model.team();
  const sg::Tensor x = model.embed(rows.ids);
  sg::Tensor loss =
      model.loss(x, rows.ids, {.attention_mask = rows.mask, .position_ids = rows.places});
  sg::Parameters results{{"loss", loss}};
  for (int order = 1; order < 3; ++order) {
    const sg::Tensor slope = sg::grad(loss / team.size(), {x}, {.create_graph = true})[0];
    loss = loss + team.all_reduce(sg::tanh(slope).square().sum()).log();
  }
  results.add("penalised", loss);
  results.add("", sg::grad(loss, model.parameters()));
  return results;
}

}  // namespace

TEST_CASE("a model that shares its sequences, offloaded, gives the plain results to third order",
          "[ranks][teams]") {
  const std::string name = GENERATE("gpt2", "mistral", "qwen3");
  const int size = world().size() > 3 && name != "gpt2" ? world().size() / 2 : world().size();
  const sg::Ranks team = world().team(size);
  const Rows rows =
      rows_of_kind(static_cast<int>(name.size()) + world().size() + world().rank() / size);
  CAPTURE(name, size);

  const auto plain = CausalLM::from_pretrained(fixture(name.c_str()), kDouble);
  sg::shard(plain.parameters(), world());
  auto shared = CausalLM::from_pretrained(
      fixture(name.c_str()), {.dtype = sg::DType::Float64, .recompute = name != "mistral"});
  const Scratch folder;
  sg::shard(shared.parameters(), world(),
            {.unit_bytes = 4000,
             .gather_budget = 12'000,
             .gradient_budget = 8000,
             .group_size = name == "qwen3" ? size : world().size(),
             .offload = world().device() != sg::Device::cpu() && name == "gpt2"
                            ? sg::Offload::to_host()
                            : sg::Offload::to_folder(folder.path())});
  shared.share_sequences(team);

  const Rows own = rows.share(team);
  CHECK(distance(third_order(shared, own), third_order(plain, rows)) < 1e-9);
  const sg::NoGrad unrecorded;
  CHECK(distance(shared(own.ids, own.mask, own.places),
                 team.share(plain(rows.ids, rows.mask, rows.places), 1)) < 1e-12);
  CHECK(distance(shared.sequence_log_probs(own.ids, own.ids, own.mask, own.places),
                 plain.sequence_log_probs(rows.ids, rows.ids, rows.mask, rows.places)) < 1e-12);
  if (world().rank() == 0) {
    CHECK(shared.generate({5}, {.max_new_tokens = 2, .seed = 0}) ==
          plain.generate({5}, {.max_new_tokens = 2, .seed = 0}));
  }
  world().barrier();
}

TEST_CASE("a rank of a team holds its share of the activations", "[ranks][teams][cpu]") {
  if (world().size() == 1) return;
  const bool recomputes = GENERATE(false, true);
  auto model = CausalLM::from_config(
      R"({"model_type": "llama", "vocab_size": 32, "hidden_size": 24, "intermediate_size": 64,
      "num_attention_heads": 6, "num_key_value_heads": 2, "num_hidden_layers": 6})",
      {.recompute = recomputes});
  sg::shard(model.parameters(), world());
  const auto kept = [&](const sg::Ranks& team) {
    model.share_sequences(team);
    const sg::Tensor ids = team.share(sg::remainder(sg::arange(256), 32).unsqueeze(0), 1);
    const sg::Tensor x = model.embed(ids);
    (void)model(ids.slice(1, 0, 1));  // which gathers the model
    const std::size_t before = sg::memory_stats().allocated_bytes;
    const sg::Tensor slope = sg::grad(model.loss(x, ids), {x}, {.create_graph = true})[0];
    return static_cast<double>(sg::memory_stats().allocated_bytes - before);
  };
  const double whole = kept({});
  CHECK(world().all_reduce(sg::full({}, kept(world())), sg::ReduceOp::Max).item<double>() <
        1.2 * whole / world().size());
}

TEST_CASE("a step on weights that were frozen after their gradient is all or none", "[ranks]") {
  const Scratch folder;
  auto model = CausalLM::from_pretrained(fixture("llama"));
  const sg::Parameters p = model.parameters();
  p.requires_grad_(false);
  sg::shard(p, world(), {.offload = sg::Offload::to_folder(folder.path())});
  sg::optim::SGD optimizer(p);
  p.requires_grad_(true);
  const sg::Tensor before = model(some_ids());
  before.sum().backward();
  p.requires_grad_(false);
  world().barrier();
  {
    const Limit full(RLIMIT_FSIZE, 0);
    CHECK_THROWS_AS(optimizer.step(), sg::OutOfMemory);
  }
  CHECK(distance(model(some_ids()), before) == 0);
  optimizer.step();
  CHECK(distance(model(some_ids()), before) > 0);
}

TEST_CASE("a frozen weight's file may be replaced, and a write into it loses no adapter",
          "[ranks]") {
  if (world().size() > 1) return;  // where a failed read ends the job
  const Scratch folder;
  const std::string saved = folder / "model", weights = saved + "/model.safetensors";
  auto original = CausalLM::from_pretrained(fixture("llama"));
  original.save_pretrained(saved);
  const auto offloaded = [&] {
    auto model = CausalLM::from_pretrained(saved);
    model.add_adapter({.r = 2});
    sg::shard(model.parameters(), world(), {.offload = sg::Offload::to_folder(folder.path())});
    return model;
  };
  const sg::NoGrad unrecorded;
  const auto first = offloaded();
  original.save_pretrained(saved);
  CHECK(distance(first(some_ids()), original(some_ids())) < 1e-5);

  const auto second = offloaded();
  std::filesystem::resize_file(weights, 100);
  CHECK_ERROR(second(some_ids()), "a frozen weight needs its own file");
  second.save_adapter(folder / "adapter");
  CHECK(std::filesystem::exists(folder / "adapter/adapter_model.safetensors"));
}

TEST_CASE("a frozen weight is read from its own file, until it is written", "[ranks]") {
  const Scratch folder;
  const auto run = [&](const std::optional<sg::Offload>& offload) {
    sg::manual_seed(0);
    auto model = CausalLM::from_pretrained(
        fixture("llama"), {.dtype = world().size() == 2 ? sg::DType::Float32 : sg::DType::Float64});
    model.add_adapter({.r = 2});
    sg::shard(model.parameters(), world(), {.offload = offload});
    const auto offloaded = [] {
      return world()
          .all_reduce(sg::full({}, static_cast<double>(world().stats().offloaded_bytes)))
          .item<std::int64_t>();
    };
    const sg::Tensor table = model.parameters()[0];
    const auto element = static_cast<std::int64_t>(sg::element_size(table.dtype()));
    if (offload) CHECK(offloaded() == model.adapter_parameters().numel() * element);

    const sg::NoGrad unrecorded;
    const sg::Tensor before = model(some_ids());
    if (offload) {
      const Limit full(RLIMIT_FSIZE, 0);
      CHECK_THROWS_AS(table.mul_(2), sg::OutOfMemory);
    }
    table.mul_(2);
    if (offload) {
      CHECK(offloaded() == (model.adapter_parameters().numel() + table.numel()) * element);
    }
    return sg::stack({before, model(some_ids())});
  };
  CHECK(distance(run(sg::Offload::to_folder(folder.path())), run({})) == 0);
}
