#pragma once

#include <cstddef>

#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

namespace shardgrad::detail {

/// Pinned elements, dense unless strides come with them. Null stands for an absent operand.
struct Span {
  std::byte* data = nullptr;
  DType dtype = DType::Float32;

  template <class T>
  SHARDGRAD_PORTABLE T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

}  // namespace shardgrad::detail
