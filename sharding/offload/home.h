#pragma once

#include <functional>
#include <memory>
#include <string>

#include "shardgrad/autograd/files/backed.h"

namespace shardgrad::detail {

/// Where the pieces of one call of `shard` lie, if that is not their device's memory.
class Home : Immovable {
 public:
  /// Ends the job, or throws the message.
  using OnFailure = std::function<void(const std::string& message)>;

  /// The host's memory, locked for a GPU.
  static std::shared_ptr<Home> on_host(Device gpu);
  /// A new file in a folder. After a read or a write has failed, so does every later one.
  static std::shared_ptr<Home> in_folder(const std::string& folder, Device device,
                                         OnFailure on_failure);

  virtual ~Home() = default;

  /// A flat, uninitialised array that is `Offloaded`. Throws `OutOfMemory` if there is no room.
  virtual Array allocate(std::int64_t size, DType dtype) = 0;

  /// One that reads a tensor's own file until it is written, or an undefined one if it cannot.
  virtual Array borrow(const Storage& /*whole*/, Range /*range*/) { return {}; }

  /// Whether the device's kernels reach the pieces, and so can copy them while others compute.
  virtual bool reachable() const = 0;
};

}  // namespace shardgrad::detail
