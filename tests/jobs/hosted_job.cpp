// A host that starts MPI itself, and makes its Worlds in the way that the argument names.

#include <shardgrad/shardgrad.h>
#include <shardgrad/sharding/from_mpi.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <string_view>
#include <thread>

#include "shardgrad/runtime/reporting/warn.h"

namespace sg = shardgrad;

namespace {

/// Ranks from `first` on meet the cause of a warning, again and again.
void warn_from(int first) {
  sg::World world;
  for (int step = 0; step < 3; ++step) {
    if (world.rank() >= first) sg::detail::warn("a cause", "something is slow");
    world.barrier();
  }
}

/// Every rank is stopped for longer than the timeout, while the others wait for rank 1.
void suspend() {
  sg::World world({.timeout_seconds = 3});
  const bool late = world.rank() == 1;
  const pid_t rank = getpid();
  world.barrier();
  if (fork() == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    kill(rank, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(late ? 3700 : 3500));
    kill(rank, SIGCONT);
    _exit(0);
  }
  if (late) std::this_thread::sleep_for(std::chrono::milliseconds(500));
  world.barrier();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view how = argc > 1 ? argv[1] : "";
  int provided = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::cout << "process " << getpid() << std::endl;
  MPI_Barrier(MPI_COMM_WORLD);

  if (how == "absent" && rank == 1) pause();
  if (how == "absent") const sg::World world({.timeout_seconds = 2});
  if (how == "thread_level") std::thread([] { const sg::World world; }).join();
  if (how == "suspended") suspend();
  if (how == "all_warn") warn_from(0);
  if (how == "some_warn") warn_from(1);
  MPI_Finalize();
}
