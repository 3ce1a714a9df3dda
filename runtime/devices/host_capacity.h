#pragma once

#include <cstddef>

namespace shardgrad::detail {

/// The bytes of this host's memory and swap space. A container or a batch system may allow less of
/// the memory, by the limit of a control group.
std::size_t host_capacity();

}  // namespace shardgrad::detail
