// Attention over a sequence that the ranks of a team share.

#include "shardgrad/autograd/ops/attention/division.h"
#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

struct Sequence {
  const char* name;
  std::int64_t heads, key_heads, queries, keys;
  sg::AttentionOptions options{};
  /// Whether the mask is differentiated.
  bool learns_mask = false;
};

std::vector<Sequence> sequences(int seed) {
  const sg::Tensor documents =
      sg::cumsum((seeded({2, 19}, seed) > 0.8).to(sg::DType::Int64), 1).to(sg::Device::cpu());
  return {
      {"whole heads", 12, 12, 7 + seed, 7 + seed, {.is_causal = true}},
      {"one head", 1, 1, 13, 13, {.is_causal = true}},
      {"fewer positions than ranks", 2, 1, 1, 1},
      {"a window", 6, 2, 19, 19, {.is_causal = true, .sliding_window = 3}},
      {"documents",
       5,
       5,
       19,
       19,
       {.attn_mask = seeded({2, 1, 1, 19}, 1) > -1,
        .is_causal = seed % 2 == 0,
        .segment_ids = documents}},
      {"other keys", 2, 2, 17, 5, {.attn_mask = seeded({2, 17, 5}, 2), .sliding_window = 4}, true}};
}

/// The result and three orders of its derivatives, for this rank's runs of the positions.
std::vector<sg::Tensor> orders_of(const Sequence& s, const sg::Ranks& team, bool recomputes) {
  std::vector<sg::Tensor> inputs{team.share(seeded({2, s.heads, s.queries, 3}, 1), 2),
                                 team.share(seeded({2, s.key_heads, s.keys, 3}, 2), 2),
                                 team.share(seeded({2, s.key_heads, s.keys, 2}, 3), 2)};
  sg::AttentionOptions options = s.options;
  options.enable_gqa = true;
  options.across = team;
  for (sg::Tensor* given : {&options.attn_mask, &options.segment_ids}) {
    if (given->defined()) *given = team.share(*given, -1);
  }
  if (s.learns_mask) inputs.push_back(options.attn_mask = options.attn_mask.detach());
  for (sg::Tensor& x : inputs) x.requires_grad_();
  const auto attend = [options](const std::vector<sg::Tensor>& x) {
    return std::vector{sg::scaled_dot_product_attention(x[0], x[1], x[2], options)};
  };

  std::vector<sg::Tensor> last = recomputes ? sg::checkpoint(attend, inputs) : attend(inputs),
                          all = last;
  for (int order = 1; order <= 3; ++order) {
    sg::Tensor loss = sg::zeros({});
    for (const sg::Tensor& y : last) loss = loss + sg::sin(y).sum();
    last = sg::grad(loss, inputs, {.create_graph = order < 3});
    all.insert(all.end(), last.begin(), last.end());
  }
  const std::vector<sg::Tensor> operands(inputs.begin(), inputs.begin() + 3);
  all.push_back(sg::jvp([&](const std::vector<sg::Tensor>& x) { return attend(x)[0]; }, operands,
                        {sg::Tensor(), operands[1].detach(), operands[2].detach()})
                    .second);
  return all;
}

}  // namespace

TEST_CASE("attention across a team is the whole sequence's, to third order", "[ranks][teams]") {
  for (const int size : group_sizes()) {
    if (size == 1) continue;
    const sg::Ranks team = world().team(size);
    bool recomputes = size % 2 == 0;
    for (const Sequence& sequence : sequences(world().rank() / size)) {
      CAPTURE(size, sequence.name);
      const std::vector<sg::Tensor> whole = orders_of(sequence, {}, false);
      const std::vector<sg::Tensor> own = orders_of(sequence, team, recomputes = !recomputes);
      for (std::size_t i = 0; i < whole.size(); ++i) {
        CHECK(distance(own[i], team.share(whole[i], 2)) < 1e-10);
      }
    }
  }
}

TEST_CASE("packed bfloat16 attention across a team is the whole sequence's", "[ranks][teams]") {
  if (world().size() == 1) return;
  const auto slopes = [](const sg::Ranks& team) {
    const sg::Tensor x =
        team.share(seeded({2, 1, 150, 16}, 0), 2).to(sg::DType::BFloat16).requires_grad_();
    const sg::Tensor ids = sg::from_vector<int>({40, 100}, {2, 1}) > sg::arange(150);
    const sg::Tensor y =
        sg::scaled_dot_product_attention(x * 0.5, x.sin(), x.cos(),
                                         {.is_causal = true,
                                          .segment_ids = team.share(ids.to(sg::DType::Int64), 1),
                                          .across = team});
    const sg::Tensor first = sg::grad(y.sin().sum(), {x}, {.create_graph = true})[0];
    return sg::stack({y, first, sg::grad(first.sin().sum(), {x})[0]});
  };
  const sg::Ranks team = world();
  CHECK(distance(slopes(team), team.share(slopes({}), 3)) < 0.06);
}

TEST_CASE("a Laplacian passes through attention across a team", "[ranks][teams]") {
  const sg::Tensor positions = seeded({5, 2}, 0);
  // Each row of x is a sequence's two parameters, which every rank has.
  const auto energy = [&](const sg::Ranks& team) {
    return sg::laplacian(
               [&](const sg::Tensor& x) {
                 const sg::Tensor h = sg::tanh(x.reshape({-1, 1, 1, 2}) * team.share(positions, 0));
                 return sg::scaled_dot_product_attention(h, h, h, {.across = team})
                     .sin()
                     .flatten(1)
                     .sum(1);
               },
               seeded({3, 2}, 1))
        .laplacian;
  };
  CHECK(distance(world().all_reduce(energy(world())), energy({})) < 1e-12);
}

TEST_CASE("a mask across a team has all rows, and this rank's columns", "[ranks][teams]") {
  if (world().size() == 1) return;
  const sg::Tensor x = sg::ones({2, 3});
  const auto attend = [&](const sg::Dims& mask) {
    return sg::scaled_dot_product_attention(x, x, x,
                                            {.attn_mask = sg::zeros(mask), .across = world()});
  };
  CHECK_ERROR(attend({2, 2}), "give each rank all rows");
  CHECK_ERROR(attend({2, 2 * world().size()}), "does not broadcast");
  CHECK(distance(attend({2 * world().size(), 2}), x) < 1e-15);
}

TEST_CASE("causal work is shared evenly, and a window needs only the keys near it") {
  const int ranks = GENERATE(2, 4, 5, 6);
  const std::int64_t window = GENERATE(64, 8192);
  const sg::detail::AttentionShape shape{
      .batch = 1, .heads = 9, .queries = 8192, .keys = 8192, .group = 3, .behind = window - 1};
  std::vector<std::int64_t> pairs;
  for (const auto& portion : sg::detail::divide_attention(shape, 3, ranks)) {
    std::int64_t& count = pairs.emplace_back();
    for (std::int64_t query = portion.queries.begin; query < portion.queries.end; ++query) {
      count += portion.heads.size() * std::min(query + 1, window);
    }
    CHECK(portion.keys.size() < portion.queries.size() + window);
  }
  const auto [least, most] = std::minmax_element(pairs.begin(), pairs.end());
  CHECK(100 * *most < 101 * *least);
}
