#pragma once

#include <cstddef>
#include <memory>

#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

class Communicator;
class Transport;

/// The queue in which a device runs its kernels, in order.
///
/// Every buffer belongs to its device's stream, so a freed one can be reused at once. Only a
/// `Transfer` works beside that stream, and it orders itself against it at both ends.
struct Stream {
  Device device;
};

/// What the runtime needs of one type of device.
class Driver : Immovable {
 public:
  virtual ~Driver() = default;

  /// How many such devices this host has.
  virtual int device_count() const = 0;
  /// Memory aligned to 64 bytes or more, or null when the device has none left.
  virtual std::byte* allocate(Device device, std::size_t bytes) = 0;
  /// Gives memory back, once the work that was enqueued on it is done.
  virtual void free(Device device, std::byte* data, std::size_t bytes) noexcept = 0;
  /// Copies from the host in stream order. The source may be reused on return.
  virtual void upload(Stream stream, std::byte* to, const void* from, std::size_t bytes) = 0;
  /// Copies to the host in stream order, and waits for it.
  virtual void download(Stream stream, void* to, const std::byte* from, std::size_t bytes) = 0;
  /// Waits for all that the stream was given.
  virtual void synchronize(Stream stream) = 0;
  /// The same, but leaves any error for a later call to report.
  virtual void drain(Stream /*stream*/) noexcept {}
  /// Makes it the device that the calling thread mostly uses.
  virtual void select(Device /*device*/) {}
  /// Joins this device to those of the other ranks, which all make the same call.
  virtual std::unique_ptr<Transport> connect(Communicator& ranks, Device device) = 0;
};

/// The driver of a device. Throws, saying why, if this build or this host lacks the device.
Driver& driver(Device device);

/// The CUDA driver. Throws, saying why, if no GPU can be used.
Driver& cuda_driver();

}  // namespace shardgrad::detail
