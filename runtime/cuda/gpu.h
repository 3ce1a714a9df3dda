#pragma once

#include <cuda_runtime.h>

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "shardgrad/runtime/cuda/arrivals.h"
#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail::cuda {

/// Throws if a call to the CUDA runtime failed. `doing` completes "failed to ...".
void check(cudaError_t status, const char* doing);

/// Gives the allocator's spare memory back to the driver, for CUDA's libraries to take.
void release_cache(Device device);

/// Makes a device the thread's current one until the end of the scope. The host program may
/// change the current device at any time, so nothing here relies on it. Nearly every call of the
/// runtime needs one, since it starts a context on the current device.
class DeviceGuard : Immovable {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();

 private:
  int wanted_;
  int previous_ = 0;
};

/// Marks the point that a stream had reached when this was made.
class Event : Immovable {
 public:
  Event(Device device, cudaStream_t stream);
  ~Event();

  cudaEvent_t get() const { return event_; }
  /// Holds back all later work of `stream` until that point is passed.
  void precede(cudaStream_t stream) const;

 private:
  Device device_;
  cudaEvent_t event_ = nullptr;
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
  /// A point of `compute`, and how many arrivals come before it.
  struct Mark {
    std::uint64_t arrivals;
    Event event;
  };

  static Gpu& of(Device device);
  explicit Gpu(Device device);

  /// Runs all kernels and copies. Every buffer belongs to it.
  cudaStream_t compute() const { return compute_; }
  /// Runs the collectives of all communicators, which gives them one order, and the copies of
  /// offloaded sections.
  cudaStream_t transfers() const { return transfers_; }
  IndexFault* fault() const { return fault_; }
  /// Those of `compute`.
  Arrivals& arrivals() { return arrivals_; }

  /// Comes before a call that gives the streams up to so many commands. CUDA blocks once about a
  /// thousand are pending, so this waits first, in a way that keeps the job moving.
  void pace(int commands);
  /// The same for a call that must not wait.
  void count(int commands) { unmarked_ += commands; }
  /// Makes a call that gives a stream one command. `doing` completes "failed to ...".
  void enqueue(const char* doing, FunctionRef<cudaError_t()> call);

  void upload(std::byte* to, const void* from, std::size_t bytes);
  /// Blocks until one of the two streams is idle.
  void drain(cudaStream_t stream);
  /// Drains `compute`, and throws if one of its kernels met a bad index, or an arrival failed.
  void synchronize();
  /// The same if either is known already, and else nothing.
  void report();

  std::unique_ptr<Mark> mark();
  /// Blocks until `compute` has passed a mark, and runs the arrivals before it.
  void reach(const Mark& mark);

 private:
  static constexpr std::size_t kStageBytes = std::size_t{2} << 20;
  static constexpr int kCommandsAMark = 128;
  static constexpr std::size_t kMarks = 4;

  template <class Handle>
  void wait(Handle handle, cudaError_t (*query)(Handle), cudaError_t (*block)(Handle));

  Device device_;
  cudaStream_t compute_ = nullptr;
  cudaStream_t transfers_ = nullptr;
  IndexFault* fault_ = nullptr;
  Arrivals arrivals_;

  std::mutex upload_mutex_;
  /// Page-locked memory that uploads pass through, and the event behind each stage's last copy.
  std::byte* ring_ = nullptr;
  std::array<std::optional<Event>, 16> copied_;
  std::size_t stage_ = 0;
  std::size_t staged_bytes_ = 0;

  std::mutex mutex_;
  /// The last points of `compute` that `pace` has marked, and the commands since.
  std::deque<std::unique_ptr<Mark>> marks_;
  std::atomic<int> unmarked_ = 0;
};

/// Work in the stream of the transfers.
class GpuTransfer final : public Transfer {
 public:
  explicit GpuTransfer(const Gpu& gpu) : compute_(gpu.compute()) {}

  void finish() override {
    if (done) done->precede(compute_);
  }

  /// None if nothing had to move.
  std::optional<Event> done;

 private:
  cudaStream_t compute_;
};

/// See `Driver::start_download`.
std::shared_ptr<Download> start_download(Device device, const std::byte* from, std::size_t bytes);

/// A transport over NCCL. Every rank makes the call.
std::unique_ptr<Transport> make_nccl_transport(Communicator& ranks, Device device);

}  // namespace shardgrad::detail::cuda
