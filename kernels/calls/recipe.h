#pragma once

#include "shardgrad/kernels/portable/philox.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Fills an array with a recipe's elements from `first` on, in row-major order.
void generate(const Recipe& recipe, std::int64_t first, const Array& out);

/// An array that takes no memory until it is pinned. Sharding it computes only a rank's own part.
Array deferred(const Recipe& recipe, const Dims& shape, DType dtype, Device device);

/// The recipe that the storage's elements follow, if it has one and was not written since.
std::optional<Recipe> recipe_of(const Storage& storage);

/// Whether it has a recipe whose elements were never needed, and so take no memory.
bool is_deferred(const Storage& storage);

/// Makes a plain storage follow another recipe, and frees the elements that it had.
void defer(Storage& storage, const Recipe& recipe);

}  // namespace shardgrad::detail
