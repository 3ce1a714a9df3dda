#include "shardgrad/runtime/ranks/communicator.h"

#include "tests/support/catch.h"

using shardgrad::detail::list_by_rank;

TEST_CASE("messages group the ranks that say the same") {
  const std::vector<std::string> texts{"step", "save", "step", "step", "", "step"};
  CHECK(list_by_rank(texts) == "\n  ranks 0, 2-3, 5: step\n  rank 1: save");
  const std::vector<std::string> nested{"failed:\n  rank 1: save"};
  CHECK(list_by_rank(nested) == "\n  rank 0: failed:\n    rank 1: save");
}
