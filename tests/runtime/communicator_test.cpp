#include "shardgrad/runtime/ranks/communicator.h"

#include "shardgrad/runtime/mpi/versions.h"
#include "tests/support/catch.h"

using shardgrad::detail::list_by_rank;

TEST_CASE("messages group the ranks that say the same") {
  const std::vector<std::string> texts{"step", "save", "step", "step", "", "step"};
  CHECK(list_by_rank(texts) == "\n  ranks 0, 2-3, 5: step\n  rank 1: save");
  const std::vector<std::string> nested{"failed:\n  rank 1: save"};
  CHECK(list_by_rank(nested) == "\n  rank 0: failed:\n    rank 1: save");
}

TEST_CASE("only older Open MPI keeps UCX to one thread") {
  using shardgrad::detail::keeps_ucx_to_one_thread;
  for (const char* old :
       {"Open MPI v3.1.9", "Open MPI v4.1.6, package: Debian", "Open MPI v5.0.3rc1"}) {
    CHECK(keeps_ucx_to_one_thread(old));
  }
  for (const char* mended : {"Open MPI v4.1.7", "Open MPI v5.0.4", "Open MPI v5.0.10",
                             "Open MPI v6.0.0", "MPICH Version: 4.0.2"}) {
    CHECK(!keeps_ucx_to_one_thread(mended));
  }
}
