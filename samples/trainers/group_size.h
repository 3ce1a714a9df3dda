#pragma once

#include <shardgrad/shardgrad.h>

#include "job/refuse.h"

/// The flag --group-size.
namespace samples {

constexpr const char* kGroupSizeHelp =
    "Ranks that hold one copy of the model between them, such as those of a host; 0 for all";

/// What the flag's value comes to in this job.
inline int group_size_for(std::int64_t flag, const shardgrad::World& world) {
  if (flag == 0) return world.size();
  if (world.size() % flag != 0) {
    refuse("--group-size {} does not divide the number of ranks, which is {}", flag, world.size());
  }
  return static_cast<int>(flag);
}

}  // namespace samples
