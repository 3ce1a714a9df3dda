#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

/// What the running block offers to the instructions that its threads execute.
namespace mocks {

inline constexpr unsigned kWarp = 32;

/// An instruction of a whole warp, given the operands of each lane.
using WarpInstruction = void (*)(const std::array<void*, kWarp>& lanes);

/// Returns once all lanes have made this call, and the instruction has run. Crashes if they differ
/// in the instruction, or some never come.
void join_warp(WarpInstruction instruction, void* operands);

/// The block's dynamic shared memory.
std::span<std::byte> block_memory();

/// 16 bytes on their way to shared memory. With no source, they are zeros.
struct PendingCopy {
  void* to;
  const void* from;
};

/// Those of the running thread, which must have waited for them by the time that it ends.
std::vector<PendingCopy>& pending_copies();

}  // namespace mocks
