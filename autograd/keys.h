#pragma once

#include <vector>

#include "shardgrad/autograd/generator.h"
#include "shardgrad/kernels/philox.h"

namespace shardgrad::detail {

/// The key for one random op: from `generator`, or if that is null from this rank's own.
RandomKey next_key(Generator* generator);

/// A key from the generator that all ranks have in common.
RandomKey next_common_key();

/// Makes the rank's own generator differ from those of other ranks. Returns the rank before.
int set_random_rank(int rank);

/// The keys that some code drew. While it is installed, draws are replayed from it as far as it
/// goes, and are then added to it.
struct KeyLog {
  std::vector<RandomKey> keys;
  std::size_t next = 0;
  KeyLog* outer = nullptr;  ///< Where keys come from that are not here yet.
};

/// The log that is installed on this thread, or null.
KeyLog*& key_log();

}  // namespace shardgrad::detail
