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

/// A result that a kernel adds where it makes it: `after` = `before` + the result. The two may be
/// the same memory. An absent `before` stands for zeros, and an absent `after` is not wanted.
struct Total {
  Span before, after;
};

}  // namespace shardgrad::detail
