#pragma once

namespace shardgrad::detail {

class Coordinator;

/// From now on, `exit` or `std::terminate` on this rank does not leave the others waiting, but
/// ends the job with a message. No signal handler is installed, and the host's terminate handler
/// comes back with the last `unwatch_exits`.
void watch_exits(Coordinator& coordinator);
void unwatch_exits(Coordinator& coordinator) noexcept;

}  // namespace shardgrad::detail
