// A job on one host of a few ranks never reaches the merger of larger jobs, so both are tried here.

#include "shardgrad/runtime/mpi/merger.h"

#include <cstring>
#include <thread>

#include "tests/support/testing.h"

using namespace sg::detail;

namespace {

void add_bytes(const void* from, void* into) {
  std::array<std::int64_t, 2> terms{};
  std::memcpy(&terms[0], from, sizeof terms[0]);
  std::memcpy(&terms[1], into, sizeof terms[1]);
  terms[0] += terms[1];
  std::memcpy(into, terms.data(), sizeof terms[0]);
}

}  // namespace

TEST_CASE("a merger gives every rank each value once, however the ranks lag", "[ranks]") {
  const int rank = testing::world().rank();
  const int size = testing::world().size();
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  for (const auto make : {direct_merger, tree_merger}) {
    const std::unique_ptr<Merger> merger = make(comm);
    for (int round = 0; round < 20; ++round) {
      std::int64_t value = std::int64_t{round + 1} << rank;
      merger->start(&value, sizeof value, add_bytes);
      if (round % size == rank) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      while (!merger->finished()) std::this_thread::yield();
      CHECK(merger->finished());
      CHECK(value == (round + 1) * ((std::int64_t{1} << size) - 1));
    }
  }
  MPI_Comm_free(&comm);
}
