#include "shardgrad/kernels/threads.h"

#include <atomic>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace {

constexpr int kMostThreads = 1024;
std::atomic<int> chosen_threads{1};

}  // namespace

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMostThreads) {
    detail::fail("set_num_threads: {} is not between 1 and {}", threads, kMostThreads);
  }
  chosen_threads = threads;
}

int num_threads() { return chosen_threads; }

}  // namespace shardgrad
