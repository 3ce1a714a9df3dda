#pragma once

#include <vector>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Room for intermediate values, taken before a step so that the step itself allocates nothing. It
/// has a bounded size, and longer rows pass through it in blocks.
class Scratch {
 public:
  /// Makes sure of room for a row of this length.
  void reserve(std::int64_t elements, DType dtype, Device device);
  /// Calls `work` for each block of a row that room was reserved for, with an array like that
  /// block.
  void in_blocks(const Array& row, FunctionRef<void(Range block, const Array& room)> work) const;

 private:
  std::size_t position_of(DType dtype, Device device) const;

  std::vector<Array> rooms_;
};

}  // namespace shardgrad::detail
