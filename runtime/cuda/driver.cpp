#include "shardgrad/build_name.h"
#include "shardgrad/runtime/cuda/gpu.h"
#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/cuda/watchdog.h"

namespace shardgrad::detail::cuda {
namespace {

void (*empty_cache)(Device) = nullptr;

class CudaDriver final : public Driver {
 public:
  CudaDriver() { check(cudaGetDeviceCount(&gpus_), "find a GPU"); }

  int device_count() const override { return gpus_; }

  std::size_t capacity(Device device) const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device.index), "identify a device");
    return properties.totalGlobalMem;
  }

  std::byte* allocate(Device device, Memory memory, std::size_t bytes) override {
    const DeviceGuard guard(device);
    const Watched watched("allocate memory");
    void* data = nullptr;
    const cudaError_t status = memory == Memory::Host
                                   ? cudaHostAlloc(&data, bytes, cudaHostAllocMapped)
                                   : cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next library to ask would take it for its own
      return nullptr;
    }
    check(status, "allocate memory");
    return static_cast<std::byte*>(data);
  }

  void free(Device device, Memory memory, std::byte* data) noexcept override {
    try {
      // cudaFree waits for the whole device: for ever, if a collective has failed.
      Gpu& gpu = Gpu::of(device);
      gpu.drain(gpu.transfers());
      if (memory == Memory::Host) gpu.drain(gpu.compute());
      const DeviceGuard guard(device);
      const Watched watched("free memory");
      memory == Memory::Host ? cudaFreeHost(data) : cudaFree(data);
    } catch (const std::exception&) {
      // A device that has failed stays so, and the next call that may throw reports it.
    }
  }

  void upload(Stream stream, std::byte* to, const void* from, std::size_t bytes) override {
    Gpu::of(stream.device).upload(to, from, bytes);
  }

  void download(Stream stream, void* to, const std::byte* from, std::size_t bytes) override {
    // A copy to ordinary memory blocks inside the runtime, so the long wait comes first.
    Gpu& gpu = Gpu::of(stream.device);
    gpu.synchronize();
    gpu.enqueue("download", [&] {
      return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu.compute());
    });
    gpu.drain(gpu.compute());
  }

  std::shared_ptr<Download> start_download(Stream stream, const std::byte* from,
                                           std::size_t bytes) override {
    return cuda::start_download(stream.device, from, bytes);
  }

  void check_later(Stream stream, std::function<void()> task) override {
    Gpu& gpu = Gpu::of(stream.device);
    gpu.arrivals().add(std::move(task));
    // A loop that reads nothing must not go on for ever after a check has failed.
    if (gpu.arrivals().failed()) gpu.synchronize();
  }

  void synchronize(Stream stream) override { Gpu::of(stream.device).synchronize(); }

  std::uintptr_t native_stream(Device device) override {
    return reinterpret_cast<std::uintptr_t>(Gpu::of(device).compute());
  }

  void drain(Stream stream) noexcept override {
    try {
      Gpu& gpu = Gpu::of(stream.device);
      gpu.drain(gpu.compute());
    } catch (const std::exception&) {
      // As in `free`.
    }
  }

  std::unique_ptr<Transfer> run_beside(Device device, FunctionRef<void(Stream)> work) override {
    Gpu& gpu = Gpu::of(device);
    gpu.count(4);
    Event(device, gpu.compute()).precede(gpu.transfers());
    work({device, true});
    auto transfer = std::make_unique<GpuTransfer>(gpu);
    transfer->done.emplace(device, gpu.transfers());
    return transfer;
  }

  void select(Device device) override { check(cudaSetDevice(device.index), "select a device"); }

  std::unique_ptr<Transport> connect(Communicator& ranks, Device device) override {
    return make_nccl_transport(ranks, device);
  }

 private:
  int gpus_ = 0;
};

}  // namespace

void release_cache(Device device) { empty_cache(device); }

const char* shardgrad_cuda_build() { return SHARDGRAD_BUILD_NAME; }

Driver* shardgrad_cuda_driver(void (*library_empty_cache)(Device)) {
  empty_cache = library_empty_cache;
  return new CudaDriver;
}

}  // namespace shardgrad::detail::cuda
