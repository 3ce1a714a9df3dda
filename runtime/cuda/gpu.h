#pragma once

#include <cuda_runtime.h>

#include <array>
#include <mutex>
#include <thread>
#include <vector>

#include "shardgrad/runtime/devices/driver.h"

namespace shardgrad::detail::cuda {

/// Throws if a call to the CUDA runtime failed. `doing` completes "failed to ...".
void check(cudaError_t status, const char* doing);

/// Makes a device the thread's current one until the end of the scope. The host program may
/// change the current device at any time, so nothing here relies on it.
class DeviceGuard : Immovable {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();

 private:
  int wanted_;
  int previous_ = 0;
};

/// Where a kernel reports an index outside [0, length). It is in the host's memory, so that the
/// host looks at it for free whenever it has had to wait for the stream.
struct IndexFault {
  unsigned claimed = 0;
  std::int64_t index = 0;
  std::int64_t length = 0;
  const char* op = nullptr;  ///< Written last.
};

/// What this process holds on one GPU. It is made at first use, and never destroyed.
class Gpu : Immovable {
 public:
  static Gpu& of(Device device);
  explicit Gpu(Device device);

  /// Runs all kernels and copies. Every buffer belongs to it.
  cudaStream_t compute() const { return compute_; }
  /// Runs the collectives of all communicators, which gives them one order.
  cudaStream_t transfers() const { return transfers_; }
  IndexFault* fault() const { return fault_; }

  void upload(std::byte* to, const void* from, std::size_t bytes);
  /// Blocks until one of the two streams is idle.
  void drain(cudaStream_t stream);
  /// Drains `compute`, and throws if one of its kernels met a bad index.
  void synchronize();

  /// From now until `leave`, the calling thread keeps `ranks` moving while it waits for this GPU.
  void join(Communicator& ranks);
  void leave(Communicator& ranks);

 private:
  /// Page-locked memory that uploads pass through, and the event behind its last copy.
  struct Stage {
    std::byte* data = nullptr;
    cudaEvent_t copied = nullptr;
  };
  static constexpr std::size_t kStageBytes = std::size_t{2} << 20;

  template <class Handle>
  void wait(Handle handle, cudaError_t (*query)(Handle), cudaError_t (*block)(Handle));

  Device device_;
  cudaStream_t compute_ = nullptr;
  cudaStream_t transfers_ = nullptr;
  IndexFault* fault_ = nullptr;

  std::mutex upload_mutex_;
  std::array<Stage, 16> stages_;
  std::size_t stage_ = 0;
  std::size_t staged_bytes_ = 0;

  std::mutex mutex_;
  std::vector<std::pair<Communicator*, std::thread::id>> joined_;
};

/// A transport over NCCL. Every rank makes the call.
std::unique_ptr<Transport> make_nccl_transport(Communicator& ranks, Device device);

}  // namespace shardgrad::detail::cuda
