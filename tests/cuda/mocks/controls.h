#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

/// What a test can ask of the mocks. It looks these up in the module, where real CUDA lacks them.
extern "C" {

struct MockCounts {
  /// Waits that may leave a device with nothing to do, and calls that may be such a wait. Those
  /// with nothing enqueued in between count as one.
  std::int64_t host_waits = 0;
  /// Kernels, copies, products and collectives.
  std::int64_t launches = 0;
  std::int64_t finished_launches = 0;
  /// The bytes that those in the stream of the transfers read and write.
  std::int64_t transfer_bytes = 0;
  /// Calls that found a device's queue full, and blocked.
  std::int64_t blocked_calls = 0;
  /// Products, unless very thin, with a start, length or stride that is no multiple of 16 bytes.
  std::int64_t unaligned_products = 0;
  /// A bit for each device on which the process has started a context.
  unsigned contexts = 0;
};

/// A launch and its price, by the model of prices.h.
struct MockLaunch {
  const char* name;
  std::int64_t bytes, operations;
  double seconds_on_paper;
};

/// What is wrong with the machine.
struct MockFaults {
  /// Collectives never end, and NCCL reports an asynchronous error.
  bool network_broken = false;
  /// The same with no error, and a call that makes connections never returns.
  bool network_stalled = false;
  /// No kernel was built for the devices.
  bool devices_too_old = false;
  /// How many commands a device's streams may have pending.
  std::size_t queue_length = 1000;
  /// How many more bytes can be allocated, on all devices together.
  std::size_t spare_bytes = std::size_t{4} << 30;
};

MockCounts* mocks_counts();
MockFaults* mocks_faults();
/// Adds every later launch to `log`, until that is null.
void mocks_log_to(std::vector<MockLaunch>* log);
}
