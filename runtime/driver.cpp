#include "shardgrad/runtime/driver.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "shardgrad/runtime/communicator.h"
#include "shardgrad/runtime/fail.h"

namespace shardgrad::detail {
namespace {

class CpuDriver final : public Driver {
 public:
  int device_count() const override { return 1; }

  std::byte* allocate(Device /*device*/, std::size_t bytes) override {
    if (bytes < kMappedBytes) return static_cast<std::byte*>(std::aligned_alloc(64, bytes));
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(data, bytes, MADV_HUGEPAGE);
#endif
    return static_cast<std::byte*>(data);
  }

  void free(Device /*device*/, std::byte* data, std::size_t bytes) noexcept override {
    if (bytes < kMappedBytes) {
      std::free(data);
    } else {
      munmap(data, bytes);
    }
  }

  void upload(Stream /*stream*/, std::byte* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void download(Stream /*stream*/, void* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void synchronize(Stream /*stream*/) override {}

  std::unique_ptr<Transport> connect(Communicator& ranks, Device /*device*/) override {
    return ranks.host_transport();
  }

 private:
  // Large buffers bypass malloc, so that freeing one really lowers the resident size.
  static constexpr std::size_t kMappedBytes = std::size_t{1} << 20;
};

}  // namespace

Driver& driver(Device device) {
  // Never destroyed: tensors in static objects may outlive any other static.
  static auto* const cpu = new CpuDriver;
  Driver& found = device.type == DeviceType::Cpu ? *cpu : cuda_driver();
  if (device.index < 0 || device.index >= found.device_count()) {
    fail("there is no device {} with index {}: this host has {}", device, device.index,
         found.device_count());
  }
  return found;
}

}  // namespace shardgrad::detail
