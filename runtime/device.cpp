#include "shardgrad/runtime/device.h"

#include <atomic>

#include "shardgrad/runtime/driver.h"
#include "shardgrad/runtime/fail.h"

namespace shardgrad {
namespace {

std::atomic<Device> chosen_device{Device::cpu()};

}  // namespace

std::string to_string(Device device) {
  return device.type == DeviceType::Cpu ? "cpu" : detail::text("cuda:{}", device.index);
}

Device default_device() { return chosen_device; }

void set_default_device(Device device) {
  detail::driver(device);  // throws for a device that this host lacks
  chosen_device = device;
}

void synchronize(Device device) { detail::driver(device).synchronize({device}); }

}  // namespace shardgrad
