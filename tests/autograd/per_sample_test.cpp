// Per-sample norms and clipped sums, against one backward pass for each sample.

#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "tests/autograd/support/op_table.h"
#include "tests/support/testing.h"

using namespace testing;
using sg::Parameters;
using sg::Tensor;

namespace {

Tensor weight(const sg::Dims& shape, std::uint64_t seed) {
  return (0.5 * seeded(shape, seed)).requires_grad_();
}

/// This rank's norms, and its sum of clipped gradients.
std::pair<Tensor, Tensors> by_loop(const Tensor& losses, const Parameters& p, double max_norm) {
  Tensors norms{sg::zeros(0)};
  Tensors sums;
  for (const auto& [name, tensor] : p) sums.push_back(sg::zeros_like(tensor));
  for (std::int64_t i = 0; i < losses.numel(); ++i) {
    const Parameters g =
        sg::grad(losses[i], p, {.retain_graph = true, .allow_unused = true, .reduce = false});
    norms.push_back(g.norm().to(sg::DType::Float64).unsqueeze(0));
    for (std::size_t k = 0; k < p.size(); ++k) {
      if (g[k].defined()) sums[k] = sums[k] + g[k] / sg::clamp(norms.back()[0] / max_norm, 1);
    }
  }
  return {sg::cat(norms), sums};
}

void check_against_loop(const Tensor& losses, const Parameters& p, bool of_all_ranks) {
  const auto [norms, sums] = by_loop(losses, p, 0.7);
  CHECK(distance(sg::per_sample_norms(losses, p), norms) < 1e-11);
  const Parameters got = sg::clipped_grad_sum(losses, p, 0.7);
  for (std::size_t k = 0; k < p.size(); ++k) {
    const Tensor expected = of_all_ranks ? world().all_reduce(sums[k]) : sums[k];
    CHECK(distance(got[k].defined() ? got[k] : sg::zeros_like(expected), expected) < 1e-11);
    if (got[k].defined()) CHECK(got[k].is_sharded() == of_all_ranks);
  }
}

/// Every way to use a parameter: tied, through views, in norms, as a low-rank update, and frozen.
struct Net {
  Parameters p{{"table", weight({7, 4}, 1)},
               {"places", weight({5, 4}, 2)},
               {"w", weight({4, 4}, 3)},
               {"bias", weight(4, 4)},
               {"gain", weight(4, 5)},
               {"a", weight({2, 4}, 6)},
               {"b", weight({4, 2}, 7)},
               {"frozen", seeded({4, 4}, 8)},
               {"filters", weight({3, 3, 1}, 9)},
               {"scale", weight({}, 10)},
               {"mask", weight({3, 3}, 11)},
               {"unused", weight(2, 12)},
               {"wide", weight({40, 4}, 13)},
               {"back", weight({40, 40}, 14)}};

  Tensor block(const Tensor& h) const {
    const Tensor n = sg::layer_norm(h, 4, p["gain"], p["bias"]);
    const Tensor q = sg::linear(n, p["w"], p["bias"]) + sg::linear(sg::linear(n, p["a"]), p["b"]);
    const Tensor heads = q.unsqueeze(1);
    const Tensor mixed =
        sg::scaled_dot_product_attention(heads, heads, heads, {.attn_mask = p["mask"]}).squeeze(1);
    return h + sg::tanh(sg::conv1d(mixed, p["filters"]).matmul(p["w"].t())).matmul(p["frozen"]) *
                   p["scale"];
  }

  Tensor losses(std::int64_t samples, std::uint64_t seed, bool recomputes) const {
    sg::Generator generator{seed};
    const Tensor ids = sg::randint(0, 7, {samples, 3}, {.generator = &generator});
    const auto call = [*this](const Tensor& h) { return block(h); };
    Tensor h = sg::embedding(ids, p["table"]) + sg::embedding(sg::arange(3), p["places"]);
    h = recomputes ? sg::checkpoint(call, h) : call(h);
    // With the positions first, a sample's rows are not side by side.
    const Tensor rows =
        sg::tanh(sg::linear(h.transpose(0, 1).reshape({3 * samples, 4}), p["wide"]));
    const Tensor twice = sg::linear(sg::sin(rows.matmul(p["back"])), p["back"]);
    return sg::detail::cross_entropy_by_blocks(h, p["table"], ids,
                                               {.reduction = sg::Reduction::None}, 14)
               .mean(1) +
           twice.reshape({3, samples, 40}).mean({0, 2});
  }
};

}  // namespace

TEST_CASE("per-sample norms and clipped sums are those of a pass for each sample") {
  const Net net;
  const std::int64_t samples = GENERATE(1, 3, 4);
  check_against_loop(net.losses(samples, 1, GENERATE(false, true)), net.p, false);
}

TEST_CASE("a clipped sum is over the samples of all ranks, however many each has", "[ranks]") {
  const Net net;
  sg::shard(net.p, world(), {.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0});
  for (const int shift : {2, 3}) {
    check_against_loop(
        net.losses((world().rank() + shift) % 4, world().rank(), world().rank() == 1), net.p, true);
  }
  CHECK_ERROR(sg::clipped_grad_sum(net.losses(2, 0, false), net.p, world().rank() == 0 ? -1 : 1),
              "max_norm is -1");
}

TEST_CASE("per-sample gradients of a loss with a gradient penalty") {
  const sg::nn::Sequential net{sg::nn::Linear(3, 8), sg::nn::LayerNorm(8), sg::tanh,
                               sg::nn::Linear(8, 1)};
  const Tensor x = weight({5, 3}, 1);
  const Tensor y = net(x).squeeze(1);
  check_against_loop(y + sg::grad(y.sum(), {x}, {.create_graph = true})[0].norm(2, 1),
                     net.parameters(), false);
}

TEST_CASE("every op either keeps the samples apart, or is refused", "[cpu]") {
  int accepted = 0;
  for (const OpCase& op : op_cases()) {
    INFO(op.name());
    const Tensors x = op.inputs();
    const sg::Dims shape = op(x).shape();
    for (std::int64_t dim = 0; dim < std::ssize(shape) && op(x).requires_grad(); ++dim) {
      if (op(x).numel() == 0) continue;
      Parameters p;
      Tensors scaled;
      for (const Tensor& input : x) {
        p.add(std::to_string(p.size()), sg::ones({}).requires_grad_());
        scaled.push_back(scaled.empty() ? input * p[0] : input);
        p.add(std::to_string(p.size()), input);
      }
      const Tensor losses = sg::sin(op(scaled)).transpose(0, dim).reshape({shape[dim], -1}).sum(1);
      const std::string error = error_of([&] { sg::per_sample_norms(losses, p); });
      if (error.find("the samples may mix") != std::string::npos) continue;
      check_against_loop(losses, p, false);
      ++accepted;
    }
  }
  CHECK(accepted > 400);
}

TEST_CASE("per-sample gradients throw where samples may mix") {
  const sg::nn::Linear layer(3, 4);
  sg::nn::BatchNorm1d norm(4);
  const Tensor h = layer(seeded({4, 3}, 1));
  const auto norms = [&](const Tensor& y) {
    return sg::per_sample_norms(y.square().sum(1), layer.parameters());
  };
  CHECK_ERROR(norms(norm(h)), "the samples may mix in batch_norm");
  CHECK_ERROR(sg::per_sample_norms(norm(h.detach()).sum(1), norm.parameters()),
              "may mix in batch_norm");
  const sg::nn::Linear head(4, 1);
  CHECK_ERROR(sg::per_sample_norms(head(norm(h)).sum(1), head.parameters()),
              "may mix in batch_norm");
  CHECK_ERROR(norms(h - h.mean(0)), "the samples may mix");
  CHECK_ERROR(norms(h.matmul(h.t())), "the samples may mix");
  CHECK_ERROR(norms(h + h.t()), "the samples may mix");
  CHECK_ERROR(norms(h.softmax(0)), "the samples may mix");
  CHECK_ERROR(norms(sg::flip(h, 0)), "the samples may mix");
  CHECK_ERROR(sg::per_sample_norms(h.sum(), layer.parameters()), "give a vector");
  CHECK_ERROR(sg::per_sample_norms(h.sum(1), norm.parameters()), "none of the parameters");
  norm.eval();
  Parameters both = layer.parameters();
  both.add("norm", norm.parameters());
  check_against_loop(norm(h).square().sum(1), both, false);
}

TEST_CASE("clipping holds no copy of the model for each sample", "[cpu]") {
  const sg::nn::Sequential net{sg::nn::Linear(256, 256), sg::relu, sg::nn::Linear(256, 256)};
  const std::int64_t positions = GENERATE(1, 150);
  const Tensor x = seeded({positions == 1 ? 64 : 4, positions, 256}, 1);
  const auto losses = [&] { return net(x).square().mean({1, 2}); };
  CHECK(rise_of([&] { sg::clipped_grad_sum(losses(), net.parameters(), 1); }) <
        2 * rise_of([&] { sg::grad(losses().sum(), net.parameters()); }));
}

TEST_CASE("unseeded noise follows from no seed, and is the same on all ranks", "[ranks]") {
  const Parameters p{{"w", weight({100, 100}, 1)}};
  sg::shard(p, world(), {.group_size = 1});
  const Tensor first = sg::unseeded_randn_like(p)[0];
  sg::manual_seed(0);
  CHECK(distance(sg::unseeded_randn_like(p)[0], first) > 1);
  CHECK(distance(world().broadcast(first, 0), first) == 0);
  CHECK(std::abs(first.square().mean().item<double>() - 1) < 0.1);
  CHECK(sg::get_rng_state().common_draws == 0);
}
