#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

class Communicator;
class Transfer;
class Transport;

/// The queue in which a device runs its kernels, in order.
///
/// Every buffer belongs to its device's stream, so a freed one can be reused at once. Only a
/// `Transfer` works beside that stream, and it orders itself against it at both ends.
struct Stream {
  Device device;
  /// Whether it is the queue of the transfers instead. Only `Driver::run_beside` gives out that
  /// one.
  bool beside = false;
};

/// Whose memory a device's kernels work on.
enum class Memory : std::uint8_t {
  Device,
  Host,  ///< Page-locked, and reached over the bus.
};

/// A copy to the host that is under way.
class Download : Immovable {
 public:
  virtual ~Download() = default;

  /// Waits for the copy, but not for what the stream was given after it. It reports errors as
  /// `Driver::synchronize` does.
  virtual void wait() {}

  /// To be read after `wait`, or in a later `Driver::check_later` of the same stream.
  std::vector<std::byte> bytes;
};

/// What the runtime needs of one type of device.
class Driver : Immovable {
 public:
  virtual ~Driver() = default;

  /// How many such devices this host has.
  virtual int device_count() const = 0;

  /// The bytes of memory that the device has in all.
  virtual std::size_t capacity(Device device) const = 0;

  /// Memory aligned to 64 bytes or more, or null when the device has none left.
  virtual std::byte* allocate(Device device, Memory memory, std::size_t bytes) = 0;
  /// Gives memory back, once the work that was enqueued on it is done.
  virtual void free(Device device, Memory memory, std::byte* data) noexcept = 0;
  /// Copies from the host in stream order. The source may be reused on return.
  virtual void upload(Stream stream, std::byte* to, const void* from, std::size_t bytes) = 0;
  /// Copies to the host in stream order, and waits for it.
  virtual void download(Stream stream, void* to, const std::byte* from, std::size_t bytes) = 0;
  /// Copies a few bytes to the host in stream order, and does not wait.
  virtual std::shared_ptr<Download> start_download(Stream stream, const std::byte* from,
                                                   std::size_t bytes) = 0;
  /// Has some thread call `check`, which may only read downloads, once all that the stream was
  /// given is done. What it throws comes out of this call, a later one, or the next wait.
  virtual void check_later(Stream stream, std::function<void()> check) = 0;
  /// Waits for all that the stream was given, and throws if a kernel or a check found an error.
  virtual void synchronize(Stream stream) = 0;
  /// The same, but leaves any error for a later call to report.
  virtual void drain(Stream /*stream*/) noexcept {}
  /// Lets `work` enqueue kernels that follow all that the device was given until now, and that its
  /// stream does not wait for. Null if they are done.
  virtual std::unique_ptr<Transfer> run_beside(Device device, FunctionRef<void(Stream)> work) = 0;

  /// The handle by which other libraries know the device's stream.
  virtual std::uintptr_t native_stream(Device /*device*/) { return 0; }
  /// Makes it the device that the calling thread mostly uses.
  virtual void select(Device /*device*/) {}
  /// Joins this device to those of the other ranks, which all make the same call.
  virtual std::unique_ptr<Transport> connect(Communicator& ranks, Device device) = 0;
};

/// The driver of a device. Throws, saying why, if this build or this host lacks the device.
Driver& driver(Device device);

/// Loads none of CUDA's libraries, since a job with too few GPUs runs on the CPU. Throws, saying
/// why, if there is no GPU.
int gpu_count();

/// The CUDA driver. Throws, saying why, if it cannot be loaded.
Driver& cuda_driver();

}  // namespace shardgrad::detail
