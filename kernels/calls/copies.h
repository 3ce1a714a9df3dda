#pragma once

#include <memory>
#include <span>

#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail {

/// One of several copies between dense, plain arrays of one dtype on one device.
struct Copy {
  Array to;
  Array from{};  ///< Undefined for zeros.
  bool adds = false;
};

/// to = factor × from, or to += that, for each. On a GPU they share a launch.
void copy_all(const char* op, std::span<const Copy> copies, double factor = 1);

/// The same, as in `Driver::run_beside` if they share a launch. Null if not.
std::unique_ptr<Transfer> start_copies(const char* op, std::span<const Copy> copies,
                                       double factor = 1);

}  // namespace shardgrad::detail
