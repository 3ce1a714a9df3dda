#pragma once

/// How a host that has signals of its own, such as Python, stops a long call.
namespace shardgrad::detail {

/// From now on, any thread calls `check` between the steps of long calls. What it throws ends the
/// call, as an op's error would.
void set_interrupt_check(void (*check)());

/// Only for places where an op may throw.
void check_interrupt();

}  // namespace shardgrad::detail
