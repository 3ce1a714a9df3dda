#pragma once

#include <memory>

#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail {

/// Where a unit lives, as this rank sees it.
///
/// Three sets of ranks have to do with a unit. All ranks of the World *agree* on its transfers, in
/// rounds. Its *holders* have a section each, and make the transfers. Its gradient is the mean over
/// its *contributors*. Only this says who the last two are.
struct Placement {
  int holders = 1;
  /// Which of them this rank is.
  int section = 0;
  /// Joins the holders. Null once the World has ended.
  std::unique_ptr<Transport> transport;
  int contributors = 1;
  /// Where the unit's pieces and its full-size buffers are.
  Device device;
};

}  // namespace shardgrad::detail
