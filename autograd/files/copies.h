#pragma once

#include "shardgrad/autograd/files/items.h"

namespace shardgrad::detail {

/// The set, with one value for each plain tensor, of which every owner has a copy of its own.
///
/// Running statistics are averaged, each copy weighted by the batches that went into it. Any other
/// difference throws, unless a rank holds a `PerRank`. It belongs inside `all_or_none`.
Parameters reconciled(Owners& owners, const Parameters& tensors);

}  // namespace shardgrad::detail
