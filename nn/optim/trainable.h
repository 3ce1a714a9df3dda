#pragma once

#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/writes/gradients.h"

namespace shardgrad::detail {

/// Throws unless all are leaves, and those that train are all sharded or all plain.
void check_trainable_together(const char* op, const Parameters& parameters);

}  // namespace shardgrad::detail
