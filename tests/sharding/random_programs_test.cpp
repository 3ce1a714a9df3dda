#include <cstdlib>

#include "tests/sharding/support/random_program.h"
#include "tests/support/testing.h"

using namespace testing;

namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : otherwise;
}

}  // namespace

// SHARDGRAD_TEST_PROGRAMS=10000 runs more, and SHARDGRAD_TEST_SEED starts at one that failed.
TEST_CASE("random divergent programs give the unsharded result", "[ranks][programs]") {
  const std::uint64_t first = setting("SHARDGRAD_TEST_SEED", 1'000'000 * world().size());
  const std::uint64_t count = setting("SHARDGRAD_TEST_PROGRAMS", 300);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const std::string complaint = check_random_program(seed);
    CAPTURE(complaint);
    CHECK(complaint.empty());
    if (world().all_reduce(sg::full({}, complaint.empty() ? 0.0 : 1.0)).item<double>() > 0) break;
  }
}
