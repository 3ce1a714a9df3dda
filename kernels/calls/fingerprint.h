#pragma once

#include <functional>
#include <span>
#include <vector>

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/memory/array.h"

/// Summaries of arrays, by which two runs can be compared without keeping either.
namespace shardgrad::detail {

/// What the host knows at once of an array, and the hash of its elements, which a GPU sends later.
struct Fingerprint {
  Device device;
  /// Of the type, the shape, and the order of the dimensions in memory.
  std::uint64_t form = 0;
  /// The hashes of all the arrays that were summarised together, and which of them is this one's.
  std::shared_ptr<Download> hashes;
  std::size_t place = 0;

  /// The form and the hash in 64 bits. The hashes must have arrived.
  std::uint64_t value() const;
};

/// Does not wait. On a GPU it takes a few launches for all the arrays that have no gaps.
std::vector<Fingerprint> start_fingerprints(std::span<const Array> arrays);

/// The values of the arrays' fingerprints, which it waits for.
std::vector<std::uint64_t> fingerprints(std::span<const Array> arrays);

/// Calls `differ(i)`, which throws, for the first pair that differs. If only a GPU's hashes do,
/// that happens later, as in `Driver::check_later`.
void require_equal(std::vector<std::pair<Fingerprint, Fingerprint>> pairs,
                   std::function<void(std::size_t)> differ);

}  // namespace shardgrad::detail
