#include "shardgrad/runtime/device.h"

#include <atomic>

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace {

// Aligned like one word, so that no compiler needs libatomic for it.
struct alignas(8) Word {
  Device device;
};
std::atomic<Word> chosen{Word{}};
std::atomic<bool> tf32_allowed{false};
constexpr int kMostThreads = 1024;
std::atomic<int> chosen_threads{1};

}  // namespace

std::string to_string(Device device) {
  return device.type == DeviceType::Cpu ? "cpu" : detail::text("cuda:{}", device.index);
}

Device default_device() { return chosen.load().device; }

void set_default_device(Device device) {
  detail::driver(device);  // throws for a device that this host lacks
  chosen = Word{device};
}

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMostThreads) {
    detail::fail("set_num_threads: {} is not between 1 and {}", threads, kMostThreads);
  }
  chosen_threads = threads;
}

int num_threads() { return chosen_threads; }

bool allow_tf32() { return tf32_allowed; }

void set_allow_tf32(bool allowed) { tf32_allowed = allowed; }

void synchronize(Device device) { detail::driver(device).synchronize({device}); }

}  // namespace shardgrad
