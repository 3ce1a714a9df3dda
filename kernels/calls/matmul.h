#pragma once

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// c = a b, or c += a b, for [m, k] and [k, n], or for equal batches of such with one more
/// dimension. `c` is dense, or one matrix with gaps between its rows. Transposed and sliced
/// operands are multiplied where they lie.
void multiply(const char* op, const Array& a, const Array& b, const Array& c, bool accumulate);

/// c = a b + onto + bias, for matrices. `onto` has c's shape and may be c, and `bias` is one row.
/// Either may be undefined.
void multiply_onto(const char* op, const Array& a, const Array& b, const Array& c,
                   const Array& onto, const Array& bias);

}  // namespace shardgrad::detail
