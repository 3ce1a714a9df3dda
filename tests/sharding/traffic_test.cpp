// Ordinary loops and ordinary names move no more than they must.

#include <fmt/format.h>

#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

sg::WorldStats cost_of(const std::function<void()>& work) {
  world().barrier();
  world().reset_stats();
  work();
  const sg::WorldStats stats = world().stats();
  world().barrier();
  return stats;
}

/// Takes no memory until it is used.
sg::Parameters named_by(const std::function<std::string(int role, int layer)>& name, int roles,
                        int layers, std::int64_t elements) {
  sg::Parameters p;
  for (int role = 0; role < roles; ++role) {
    for (int layer = 0; layer < layers; ++layer) {
      p.add(name(role, layer), sg::nn::parameter(elements, sg::DType::Float32));
    }
  }
  return p;
}

std::string by_role(int role, int layer) { return fmt::format("w{}.{}", role, layer); }

}  // namespace

TEST_CASE("a loop over tensors gathers each unit once", "[ranks][cpu][long]") {
  // One unit, whose gradient does not fit beside it in 32 MiB.
  const sg::Parameters p = named_by(by_role, 1, 20, 1 << 18);
  sg::shard(p, world());
  for (const auto& [name, w] : p) (w + 1).sum().backward();
  const sg::NoGrad unrecorded;
  const auto each = [&](const std::function<void(const sg::Tensor&)>& work) {
    return cost_of([&] {
             for (const auto& [name, w] : p) work(w);
           })
        .gathers;
  };
  CHECK(each([](const sg::Tensor& w) { w -= 0.5 * w.grad(); }) == 1);
  CHECK(each([](const sg::Tensor& w) { w -= 0.5 * (w.grad() + w); }) == 2);
  CHECK(each([](const sg::Tensor& w) { w.grad().norm() / w.norm(); }) == 2);
  CHECK(each([](const sg::Tensor& w) { w.slice(0, 0, 3).zero_(); }) == 0);
  CHECK(p["w0.19"].slice(0, 2, 4).to_vector<double>() == std::vector{0.0, -0.75});
  CHECK(each([](const sg::Tensor& w) {
          w -= 0.5 * w.grad();
          sg::Parameters{{"w", w}}.zero_grad();
        }) == 1);
  world().barrier();
}

TEST_CASE("a copy serves the members that were not written, and no other", "[ranks]") {
  const sg::Parameters p{{"a", sg::ones(100)}, {"b", sg::ones(100)}};
  sg::shard(p, world());
  const sg::WorldStats stats = cost_of([&] {
    CHECK(p["a"].sum().item<double>() == 100);
    p["a"].mul_(2);
    CHECK(p["b"].sum().item<double>() == 100);
    CHECK(world().stats().gathers == 1);
    CHECK((p["b"] + p["a"]).sum().item<double>() == 300);
    p.mul_(2);
  });
  CHECK(stats.gathers == 2);
  CHECK(stats.gathered_bytes == 0);
}

TEST_CASE("a frozen unit that fits is gathered once for all steps", "[ranks]") {
  const Stack base(2);
  const Stack head(1);
  base.parameters().requires_grad_(false);
  sg::shard(base.parameters(), world());
  sg::shard(head.parameters(), world());
  sg::optim::SGD optimizer(head.parameters());
  const auto step = [&] {
    optimizer.zero_grad();
    mean_square(head(base(batch(0, world().rank())))).backward();
    sg::nn::clip_grad_norm_(head.parameters(), 1);
    optimizer.step();
  };
  CHECK(cost_of(step).gathers == 2);
  CHECK(cost_of(step).gathers == 1);
}

TEST_CASE("lists that are used side by side do not thrash at the defaults", "[ranks][cpu][long]") {
  if (world().size() > 2) return;
  constexpr int kRoles = 5;
  constexpr int kLayers = 24;
  const sg::Parameters p = named_by(by_role, kRoles, kLayers, 1 << 18);
  const std::size_t units_before = (world().barrier(), world().stats().units);
  sg::shard(p, world());
  const std::size_t units = world().stats().units - units_before;
  sg::optim::SGD optimizer(p);
  const bool side_by_side = GENERATE(true, false);
  const auto step = [&] {
    sg::Tensor x = sg::ones(1, {.dtype = sg::DType::Float32, .requires_grad = true});
    for (int i = 0; i < kRoles * kLayers; ++i) {
      x = x *
          p[side_by_side ? by_role(i % kRoles, i / kRoles) : by_role(i / kLayers, i % kLayers)][0];
    }
    x.backward();
    optimizer.step();
  };
  step();
  const sg::WorldStats stats = cost_of(step);
  CHECK(stats.gathers <= 2 * units + 2);
  CHECK(stats.reductions <= units + 2);
  CHECK(stats.peak_gathered_bytes <= std::size_t{100} << 20);
}

TEST_CASE("the default budgets find the layers in other spellings, and stay small", "[ranks]") {
  using Name = std::function<std::string(int, int)>;
  const Name name = GENERATE(
      as<Name>(), by_role,
      [](int role, int layer) { return fmt::format("net.{}.{}.weight", char('a' + role), layer); },
      [](int role, int layer) { return fmt::format("w{}_{}", char('a' + role), layer); });
  const sg::ShardOptions options =
      sg::resolve_shard_options(named_by(name, 12, 64, 1 << 18), world());
  CHECK(*options.gather_budget >= 12 * *options.unit_bytes);
  CHECK(*options.gradient_budget >= 12 * *options.unit_bytes);
  CHECK(*options.gather_budget <= std::size_t{100} << 20);

  const auto by_layer = [](int layer, int role) {
    return fmt::format("{}.{}", layer, char('a' + role));
  };
  const sg::ShardOptions usual =
      sg::resolve_shard_options(named_by(by_layer, 64, 8, 1 << 18), world());
  CHECK(*usual.unit_bytes == std::size_t{32} << 20);
  CHECK(*usual.gradient_budget < std::size_t{65} << 20);
}
