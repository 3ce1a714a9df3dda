#pragma once

#include "shardgrad/autograd/generator.h"
#include "shardgrad/kernels/portable/philox.h"

namespace shardgrad::detail {

/// The key for one random op: from `generator`, or if that is null from this rank's own.
RandomKey next_key(Generator* generator);

/// The factors of one dropout of probability p, with a key from this rank's generator.
Recipe next_dropout(double p);

/// A key from the generator that all ranks have in common.
RandomKey next_common_key();

/// Makes the rank's own generator differ from those of other ranks. Returns the rank before.
int set_random_rank(int rank);

}  // namespace shardgrad::detail
