#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "tests/support/testing.h"

namespace {

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

/// What `work` writes to standard output and standard error.
std::string output_of(const std::function<void()>& work) {
  std::FILE* file = std::tmpfile();
  std::fflush(nullptr);
  const std::array saved{dup(STDOUT_FILENO), dup(STDERR_FILENO)};
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(fileno(file), stream);
  work();
  std::fflush(nullptr);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    dup2(saved[stream - 1], stream);
    close(saved[stream - 1]);
  }
  std::string output(1000, '\0');
  std::rewind(file);
  output.resize(std::fread(output.data(), 1, output.size(), file));
  std::fclose(file);
  return output;
}

void train_in_a_world() {
  sg::World world;
  const sg::nn::Linear layer(256, 256);
  sg::shard(layer.parameters(), world);
  sg::optim::AdamW optimizer(layer.parameters());
  sg::set_num_threads(2);
  layer(sg::randn({256, 256})).square().mean().backward();
  optimizer.step();
  sg::set_num_threads(1);
}

/// The thread count of a library that is in this process, or nothing if it is not.
struct HostThreads {
  HostThreads(const char* getter, const char* setter)
      : get(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, getter))),
        set(reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, setter))) {}

  int (*get)();
  void (*set)(int);
};

}  // namespace

TEST_CASE("two Worlds in turn leave the host's MPI, handlers, threads and output alone") {
  MPI_Init(nullptr, nullptr);
  const auto handlers = signal_handlers();
  const std::terminate_handler on_terminate = std::get_terminate();
  std::vector<HostThreads> pools{{"openblas_get_num_threads", "openblas_set_num_threads"},
                                 {"omp_get_max_threads", "omp_set_num_threads"}};
  std::erase_if(pools, [](const HostThreads& pool) { return pool.get == nullptr; });
  // The counts differ, so that restoring one from the other would show.
  for (int i = 0; i < std::ssize(pools); ++i) pools[i].set(3 + i);

  for (int turn = 0; turn < 2; ++turn) {
    CHECK(output_of(train_in_a_world).empty());
    CHECK(signal_handlers() == handlers);
    CHECK(std::get_terminate() == on_terminate);
    for (int i = 0; i < std::ssize(pools); ++i) CHECK(pools[i].get() == 3 + i);
    int finalized = 1;
    MPI_Finalized(&finalized);
    REQUIRE(finalized == 0);
  }
  MPI_Finalize();
  CHECK_ERROR(sg::World(), "MPI has been finalised");
}
