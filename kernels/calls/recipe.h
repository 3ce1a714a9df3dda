#pragma once

#include "shardgrad/kernels/calls/deferred.h"
#include "shardgrad/kernels/portable/philox.h"

namespace shardgrad::detail {

/// Fills an array with a recipe's elements from `first` on, in row-major order.
void generate(const Recipe& recipe, std::int64_t first, const Array& out);

/// The source of a recipe's elements.
std::shared_ptr<const Source> following(const Recipe& recipe);

/// The recipe that the storage's elements follow, if it has one and was not written since.
std::optional<Recipe> recipe_of(const Storage& storage);

}  // namespace shardgrad::detail
