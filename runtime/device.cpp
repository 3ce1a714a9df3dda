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

}  // namespace

std::string to_string(Device device) {
  return device.type == DeviceType::Cpu ? "cpu" : detail::text("cuda:{}", device.index);
}

Device default_device() { return chosen.load().device; }

void set_default_device(Device device) {
  detail::driver(device);  // throws for a device that this host lacks
  chosen = Word{device};
}

void synchronize(Device device) { detail::driver(device).synchronize({device}); }

}  // namespace shardgrad
