#pragma once

#include <cstddef>
#include <memory>

#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// A collective on a device's memory that is under way.
///
/// It starts after all that the device's stream was given before. Its buffer must live, and be
/// left alone, until `finish`.
class Transfer : Immovable {
 public:
  virtual ~Transfer() = default;

  /// Makes later work on the device's stream see the result. On a GPU the host does not wait.
  virtual void finish() = 0;
};

/// Moves buffers between the devices of all ranks, which start the same transfers in one order.
///
/// A buffer has one section a rank, of `section` elements each, and transfers work in place.
class Transport : Immovable {
 public:
  virtual ~Transport() = default;

  /// Gives every rank each rank's own section.
  virtual std::unique_ptr<Transfer> all_gather(std::byte* buffer, std::int64_t section,
                                               DType dtype) = 0;
  /// Leaves in each rank's own section the sum of that section over all ranks. The dtype is
  /// float32, float64 or int64, and the order of the additions is the same in every run.
  virtual std::unique_ptr<Transfer> reduce_scatter(std::byte* buffer, std::int64_t section,
                                                   DType dtype) = 0;
  /// Moves transfers along without waiting. No decision may rest on how far they came.
  virtual void advance() = 0;
};

}  // namespace shardgrad::detail
