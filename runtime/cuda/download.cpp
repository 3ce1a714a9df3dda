// Copies to the host that nobody waits for.

#include <algorithm>
#include <cstring>

#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/watchdog.h"

namespace shardgrad::detail::cuda {
namespace {

constexpr std::size_t kSlotBytes = 4096;

/// Page-locked memory, since a copy to any other kind blocks. Locking more may wait for the
/// device, so there are at once more slots than the host ever has copies pending.
class Slots {
 public:
  static Slots& of_process() {
    static auto* const slots = new Slots;
    return *slots;
  }

  std::byte* take(Device device) {
    constexpr std::size_t kAtOnce = 1024;
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) {
      const DeviceGuard guard(device);
      const Watched watched("lock host memory");
      std::byte* memory = nullptr;
      check(cudaHostAlloc(&memory, kAtOnce * kSlotBytes, cudaHostAllocPortable),
            "lock host memory");
      for (std::size_t i = 0; i < kAtOnce; ++i) spare_.push_back(memory + i * kSlotBytes);
    }
    std::byte* slot = spare_.back();
    spare_.pop_back();
    return slot;
  }

  void give_back(std::byte* slot) {
    const std::lock_guard lock(mutex_);
    spare_.push_back(slot);
  }

 private:
  std::mutex mutex_;
  std::vector<std::byte*> spare_;
};

class CudaDownload final : public Download {
 public:
  explicit CudaDownload(Gpu& gpu) : gpu_(gpu) {}

  void wait() override {
    gpu_.reach(*end);
    gpu_.report();
  }

  std::unique_ptr<Gpu::Mark> end;

 private:
  Gpu& gpu_;
};

}  // namespace

std::shared_ptr<Download> start_download(Device device, const std::byte* from, std::size_t bytes) {
  Gpu& gpu = Gpu::of(device);
  const auto download = std::make_shared<CudaDownload>(gpu);
  download->bytes.resize(bytes);
  for (std::size_t done = 0; done < bytes; done += kSlotBytes) {
    const std::size_t part = std::min(bytes - done, kSlotBytes);
    std::byte* slot = Slots::of_process().take(device);
    gpu.enqueue("download", [&] {
      return cudaMemcpyAsync(slot, from + done, part, cudaMemcpyDeviceToHost, gpu.compute());
    });
    gpu.arrivals().add([download, done, slot, part] {
      std::memcpy(&download->bytes[done], slot, part);
      Slots::of_process().give_back(slot);
    });
  }
  gpu.pace(1);
  download->end = gpu.mark();
  return download;
}

}  // namespace shardgrad::detail::cuda
