#include <atomic>

#include "shardgrad/autograd/random/keys.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/runtime/ranks/digest.h"

namespace shardgrad {
namespace {

std::atomic<std::uint64_t> default_seed{0};
std::atomic<std::uint64_t> common_draws{0};
std::atomic<std::uint64_t> rank_draws{0};
std::atomic<int> own_rank{0};

// Stream 0 is the common one, 1 that of explicit generators, and the ranks' follow.
detail::RandomKey key(std::uint64_t seed, std::uint64_t stream, std::uint64_t draw) {
  return {detail::Digest().add(seed).add(stream).value(), draw};
}

}  // namespace

void manual_seed(std::uint64_t seed) { set_rng_state({.seed = seed}); }

RngState get_rng_state() { return {default_seed, common_draws, rank_draws}; }

void set_rng_state(const RngState& state) {
  if (detail::Invocation::replays()) return;  // which gets the first call's numbers anyway
  default_seed = state.seed;
  common_draws = state.common_draws;
  rank_draws = state.rank_draws;
}

detail::RandomKey detail::next_key(Generator* generator) {
  if (this_thread.generator != nullptr) generator = this_thread.generator;
  return Invocation::draw([&] {
    return generator != nullptr ? key(generator->seed, 1, generator->draws++)
                                : key(default_seed, 2 + own_rank, rank_draws++);
  });
}

detail::Recipe detail::next_dropout(double p) {
  return {.kind = Recipe::Kind::Bernoulli,
          .key = next_key(nullptr),
          .a = 1 - p,
          .b = p == 1 ? 0 : 1 / (1 - p)};
}

detail::RandomKey detail::next_common_key() {
  return Invocation::draw([] { return key(default_seed, 0, common_draws++); });
}

int detail::set_random_rank(int rank) { return own_rank.exchange(rank); }

}  // namespace shardgrad
