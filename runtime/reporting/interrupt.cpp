#include "shardgrad/runtime/reporting/interrupt.h"

#include <atomic>

namespace shardgrad::detail {
namespace {

std::atomic<void (*)()> hosts_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { hosts_check = check; }

void check_interrupt() {
  if (const auto check = hosts_check.load(std::memory_order_relaxed)) check();
}

}  // namespace shardgrad::detail
