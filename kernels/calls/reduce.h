#pragma once

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// A new dense array in which `dims` have size 1. It is float32 for bfloat16, and int64 for bool
/// and for ArgMax, whose dimensions must be adjacent. An extreme must be over some elements.
Array reduced(const char* op, Reducer kind, const Array& array, DimSet dims);

/// Adds the rows of a floating matrix to a dense vector, which they replace if it is `fresh`.
void sum_rows(const char* op, const Array& sum, const Array& rows, bool fresh);

}  // namespace shardgrad::detail
