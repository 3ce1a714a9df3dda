#include "shardgrad/runtime/devices/driver.h"

#include <cstdlib>
#include <cstring>

#include "shardgrad/runtime/devices/host_capacity.h"
#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

class CpuDriver final : public Driver {
 public:
  int device_count() const override { return 1; }
  std::size_t capacity(Device /*device*/) const override { return host_capacity(); }

  std::byte* allocate(Device /*device*/, Memory /*memory*/, std::size_t bytes) override {
    return static_cast<std::byte*>(std::aligned_alloc(64, bytes));
  }

  void free(Device /*device*/, Memory /*memory*/, std::byte* data) noexcept override {
    std::free(data);
  }

  void upload(Stream /*stream*/, std::byte* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void download(Stream /*stream*/, void* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  std::shared_ptr<Download> start_download(Stream /*stream*/, const std::byte* from,
                                           std::size_t bytes) override {
    auto done = std::make_shared<Download>();
    done->bytes.assign(from, from + bytes);
    return done;
  }

  void check_later(Stream /*stream*/, std::function<void()> check) override { check(); }

  void synchronize(Stream /*stream*/) override {}

  std::unique_ptr<Transfer> run_beside(Device device, FunctionRef<void(Stream)> work) override {
    work({device});
    return nullptr;
  }

  std::unique_ptr<Transport> connect(Communicator& ranks, Device /*device*/) override {
    return ranks.host_transport();
  }
};

}  // namespace

Driver& driver(Device device) {
  // Never destroyed: tensors in static objects may outlive any other static.
  static auto* const cpu = new CpuDriver;
  const int devices = device.type == DeviceType::Cpu ? 1 : gpu_count();
  if (device.index < 0 || device.index >= devices) {
    fail("there is no device {} with index {}: this host has {}", device, device.index, devices);
  }
  return device.type == DeviceType::Cpu ? *cpu : cuda_driver();
}

}  // namespace shardgrad::detail
