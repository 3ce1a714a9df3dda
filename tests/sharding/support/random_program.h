#pragma once

#include <cstdint>
#include <string>

namespace testing {

/// Runs the random program of this seed, sharded and unsharded, and returns what went wrong on
/// this rank: a result that differs, a budget that was exceeded, or something left behind.
std::string check_random_program(std::uint64_t seed);

}  // namespace testing
