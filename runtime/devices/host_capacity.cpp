#include "shardgrad/runtime/devices/host_capacity.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

namespace shardgrad::detail {
namespace {

/// The lowest limit of a group and of those above it.
std::size_t lowest_limit(const std::filesystem::path& mount, std::filesystem::path group,
                         const char* file) {
  std::size_t lowest = SIZE_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (std::size_t limit = 0; std::ifstream(mount / group / file) >> limit) {
      lowest = std::min(lowest, limit);
    }
    if (group.empty()) return lowest;
  }
}

}  // namespace

std::size_t host_capacity() {
  struct sysinfo host {};
  ::sysinfo(&host);
  std::size_t memory = host.totalram * host.mem_unit;
  // Each line is "number:controllers:group". The second version of control groups names no
  // controller.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    if (controllers.empty()) {
      memory = std::min(memory, lowest_limit("/sys/fs/cgroup", group, "memory.max"));
    } else if (controllers == "memory") {
      memory =
          std::min(memory, lowest_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return memory + host.totalswap * host.mem_unit;
}

}  // namespace shardgrad::detail
