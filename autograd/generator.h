#pragma once

#include <cstdint>

namespace shardgrad {

/// A source of random numbers of one's own. It is just its state: copy or store it freely.
/// Equal generators give equal numbers on every rank, and up to rounding on every device.
struct Generator {
  std::uint64_t seed = 0;   ///< Chooses the sequence.
  std::uint64_t draws = 0;  ///< How many random ops it has served.
};

/// The state of the process's two default generators.
struct RngState {
  std::uint64_t seed = 0;          ///< What `manual_seed` was given.
  std::uint64_t common_draws = 0;  ///< Of the one that initialises parameters, alike on all ranks.
  std::uint64_t rank_draws = 0;    ///< Of the one for data and dropout, which differs by rank.
};

/// Restarts both default generators. Give every rank the same seed. It is 0 at first.
void manual_seed(std::uint64_t seed);

/// The state of the default generators.
RngState get_rng_state();

/// Puts the default generators back in an earlier state.
void set_rng_state(const RngState& state);

}  // namespace shardgrad
