#pragma once

#include <array>
#include <cstdio>

namespace shardgrad::detail {

/// Whether the MPI of this `MPI_Get_library_version` gives UCX a worker for a single thread under
/// MPI_THREAD_SERIALIZED. A second thread can then corrupt messages.
inline bool keeps_ucx_to_one_thread(const char* library) {
  using Version = std::array<int, 3>;
  Version version{};
  if (std::sscanf(library, "Open MPI v%d.%d.%d", &version[0], &version[1], &version[2]) != 3) {
    return false;
  }
  return version < (version[0] < 5 ? Version{4, 1, 7} : Version{5, 0, 4});
}

}  // namespace shardgrad::detail
