// A host that starts MPI itself, and makes its Worlds in the way that the argument names.

#include <shardgrad/shardgrad.h>
#include <shardgrad/sharding/from_mpi.h>
#include <unistd.h>

#include <iostream>
#include <string_view>
#include <thread>

namespace sg = shardgrad;

namespace {

/// Ranks from `first` on step a model that they forgot to shard.
void forget_to_shard(int first) {
  sg::World world;
  const sg::nn::Linear model(2, 2);
  sg::optim::SGD optimizer(model.parameters());
  for (int step = 0; step < 3; ++step) {
    model(sg::randn({1, 2})).sum().backward();
    if (world.rank() >= first) optimizer.step();
    world.barrier();
  }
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
  if (how == "all_forget") forget_to_shard(0);
  if (how == "some_forget") forget_to_shard(1);
  MPI_Finalize();
}
