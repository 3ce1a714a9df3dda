#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/ranks/background.h"
#include "shardgrad/runtime/ranks/team.h"

namespace shardgrad::detail {

/// An exchange within each team, in place, on a buffer that has a section for each of its ranks.
struct Collective {
  enum class Kind : std::uint8_t {
    /// Gives every rank each rank's own section.
    Gather,
    /// Leaves in each rank's own section the sum of that section over the team, and spoils the
    /// rest. The type is float32, float64 or int64. The order of additions is that of every run.
    Sum,
    /// The same for the maximum. No element may be a NaN.
    Max,
  };

  Kind kind;
  Team team;
  std::byte* buffer;
  /// How many elements a section has.
  std::int64_t section;
  DType dtype;
};

/// Bytes on their way from or to another rank of a team. There is one at least.
struct Delivery {
  int place;
  std::span<std::byte> bytes;
};

/// Work on a device's memory that is under way.
///
/// Its buffers must live, and be left alone, until `finish`.
class Transfer : Immovable {
 public:
  virtual ~Transfer() = default;

  /// Makes later work on the device's stream see the result. On a GPU the host does not wait.
  virtual void finish() = 0;

  /// What this rank sends in all.
  std::uint64_t sent_bytes = 0;
};

/// Moves buffers between the devices of all ranks, which make the same calls in one order.
class Transport : public Background {
 public:
  /// Makes such teams usable, unless they are already. One team of all ranks always is.
  virtual void connect(Team team) = 0;
  /// Makes later transfers wait for all that the device's stream has been given until now.
  virtual void follow_stream() {}
  /// Starts the first collective, and each of the others when the one before it is done. Their
  /// buffers must have been filled before the last `follow_stream`.
  virtual std::unique_ptr<Transfer> start(std::span<const Collective> collectives) = 0;
  /// Sends and receives, in the order of the device's stream. Between two ranks, the deliveries are
  /// paired in turn.
  virtual void exchange(Team team, std::span<const Delivery> sends,
                        std::span<const Delivery> receives) = 0;

  /// Whether polling during a kernel, from another thread, is allowed and would help.
  virtual bool wants_poller() const { return false; }
};

}  // namespace shardgrad::detail
