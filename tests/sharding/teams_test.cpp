// The collectives of teams.

#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

/// A collective, and what it gives the rank at a place from the stack of the team's tensors.
struct TeamOp {
  const char* name;
  std::function<sg::Tensor(const sg::Ranks&, const sg::Tensor&)> shared;
  std::function<sg::Tensor(const sg::Tensor&, int)> plain;
};

const std::vector<TeamOp> kTeamOps{
    {"all_reduce", [](auto& team, auto& x) { return team.all_reduce(x); },
     [](auto& all, int) { return all.sum(0); }},
    {"mean", [](auto& team, auto& x) { return team.all_reduce(x, sg::ReduceOp::Mean); },
     [](auto& all, int) { return all.mean(0); }},
    {"maximum", [](auto& team, auto& x) { return team.all_reduce(x, sg::ReduceOp::Max); },
     [](auto& all, int) { return sg::amax(all, 0); }},
    {"all_gather", &sg::Ranks::all_gather, [](auto& all, int) { return all; }},
    {"reduce_scatter", &sg::Ranks::reduce_scatter,
     [](auto& all, int place) { return all.sum(0)[place]; }},
    {"all_to_all", &sg::Ranks::all_to_all,
     [](auto& all, int place) { return all.select(1, place); }}};

/// Three orders of derivative of the sum of f(x), and a tangent of the first.
std::vector<sg::Tensor> derivatives_of(const sg::TensorFunction& f, const sg::Tensor& at) {
  const sg::Tensor x = at.detach().requires_grad_();
  std::vector<sg::Tensor> found;
  for (sg::Tensor y = f(x); found.size() < 3; y = sg::sin(found.back())) {
    found.push_back(sg::grad(y.sum(), {x}, {.create_graph = true})[0]);
  }
  const auto slope = [&](const sg::Tensor& z) {
    return sg::grad(f(z).sum(), {z}, {.create_graph = true})[0];
  };
  found.push_back(sg::jvp(slope, x, sg::cos(x.detach())).second);
  return found;
}

}  // namespace

TEST_CASE("a team's collectives have every derivative, in a checkpoint too", "[ranks][teams]") {
  for (const int size : group_sizes()) {
    const sg::Ranks team = world().team(size);
    const int number = world().rank() / size;
    CHECK((team.size() == size && team.rank() == world().rank() % size));
    // Each team has a shape of its own, and the second has no elements.
    const sg::Tensor all = seeded({size, size, number == 1 ? 0 : 3 + number}, number);
    for (const TeamOp& op : kTeamOps) {
      CAPTURE(size, op.name);
      CHECK(distance(op.shared(team, all[team.rank()]), op.plain(all, team.rank())) < 1e-14);
      const auto expected = derivatives_of(
          [&](const sg::Tensor& x) {
            std::vector<sg::Tensor> each(size);
            for (int place = 0; place < size; ++place) {
              each[place] = sg::sin(op.plain(sg::tanh(x), place) + place);
            }
            return sg::stack(each);
          },
          all);
      const sg::TensorFunction own = [&](const sg::Tensor& x) {
        return sg::sin(op.shared(team, sg::tanh(x)) + team.rank());
      };
      for (const sg::TensorFunction& f :
           {own, {[&](const sg::Tensor& x) { return sg::checkpoint(own, x); }}}) {
        const auto found = derivatives_of(f, all[team.rank()]);
        for (std::size_t i = 0; i < found.size(); ++i) {
          CHECK(distance(found[i], expected[i][team.rank()]) < 1e-11);
        }
      }
    }
  }
}

TEST_CASE("a rank alone is a team of one") {
  const sg::Tensor all = seeded({1, 1, 3}, 0);
  for (const TeamOp& op : kTeamOps) {
    CHECK(distance(op.shared(sg::Ranks(), all[0]), op.plain(all, 0)) == 0);
  }
  CHECK(distance(sg::Ranks().share(all, -1), all) == 0);
  CHECK_ERROR(sg::Ranks().all_to_all(sg::ones(2)), "first size must be the team's, 1");
}

TEST_CASE("a team's collectives take every type, and send no more than they must",
          "[ranks][teams]") {
  const sg::Ranks team = world();
  const int size = team.size();
  const sg::Tensor counts = sg::arange(size) + team.rank();
  CHECK(distance(team.all_to_all(counts > 1), counts > 1) == 0);
  CHECK(distance(team.all_to_all(counts.to(sg::DType::BFloat16)), counts) == 0);
  CHECK(team.reduce_scatter(counts >= 0).item<int>() == size);
  CHECK(team.all_reduce(team.share(sg::arange(7), 0).sum()).item<int>() == 21);

  const sg::Tensor x = sg::ones({size, 100}).requires_grad_();
  world().barrier();
  world().reset_stats();
  team.all_gather(team.reduce_scatter(team.all_to_all(x))).sum().backward();
  CHECK(world().stats().sent_bytes == 6 * (size - 1) * 100 * sizeof(double));
}

TEST_CASE("a checkpoint keeps no result of a team's collective", "[ranks][teams]") {
  const sg::Ranks team = world();
  const sg::Tensor x = sg::ones(1000).requires_grad_();
  const auto f = [&](const sg::Tensor& in) { return team.all_gather(in).sin().sum(); };
  const std::size_t before = sg::memory_stats().allocated_bytes;
  const sg::Tensor y = sg::checkpoint(f, x);
  CHECK(sg::memory_stats().allocated_bytes - before < 1000);
  y.backward();
  CHECK(distance(x.grad(), team.size() * sg::cos(x.detach())) < 1e-14);
}

TEST_CASE("teams whose calls differ throw on every rank", "[ranks][teams]") {
  CHECK_ERROR(world().team(world().size() + 1), "does not divide the World's size");
  if (world().size() == 1) return;
  const sg::Ranks team = world().team(group_sizes()[1]);
  const bool odd = world().rank() == world().size() - 1;
  const bool odd_team = world().rank() >= world().size() - team.size();
  const sg::Tensor x = sg::ones({team.size(), 2}).requires_grad_();
  const auto differ = [](const std::function<void()>& calls,
                         const char* cause = "different meetings") {
    CHECK_ERROR(world().together(calls), cause);
  };
  differ([&] { (void)team.all_gather(odd ? x.flatten() : x); });
  differ([&] { (void)team.all_to_all(odd ? x.unsqueeze(2) : x); });
  differ([&] { (void)(odd ? world().team(1) : team).all_reduce(x); });
  differ([&] { (void)team.reduce_scatter(odd ? x[0][0] : x); }, "first size must be the team's");
  differ([&] { sg::scaled_dot_product_attention(x, x, x, {.is_causal = odd, .across = team}); });
  differ([&] {
    const auto f = [&](const sg::Tensor& in) { return team.all_to_all(in).sin(); };
    (odd ? sg::checkpoint(f, x) : f(x)).sum().backward();
  });
  if (team.size() == world().size()) return;
  differ([&] { (void)(odd_team ? team.all_to_all(x) : team.reduce_scatter(x)); });
  differ([&] {
    if (odd_team) (void)team.all_reduce(x);
  });
}

TEST_CASE("batch norm across a team sees that team's samples", "[ranks][teams]") {
  for (const int size : group_sizes()) {
    const sg::Ranks team = world().team(size);
    const sg::Tensor all = seeded({7, 3}, world().rank() / size);
    const auto normalised = [](const sg::Ranks& across) {
      return [across](const sg::Tensor& x) {
        return sg::sin(sg::batch_norm(x, {}, {}, {}, {}, {.training = true, .across = across}));
      };
    };
    const auto expected = derivatives_of(normalised({}), all);
    const auto found = derivatives_of(normalised(team), team.share(all, 0));
    for (std::size_t i = 0; i < found.size(); ++i) {
      CHECK(distance(found[i], team.share(expected[i], 0)) < 1e-9);
    }
  }
}
