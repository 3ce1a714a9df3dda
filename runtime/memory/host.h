#pragma once

#include <sys/sysinfo.h>

namespace shardgrad::detail {

/// The bytes of this host's memory and swap space.
inline double host_memory() {
  struct sysinfo host {};
  sysinfo(&host);
  return static_cast<double>(host.totalram + host.totalswap) * host.mem_unit;
}

}  // namespace shardgrad::detail
