#pragma once

#include <cstddef>
#include <map>
#include <set>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// Large blocks of the host's memory, cut best-fit from long mappings of address space and merged
/// again when they are freed. So an activation can take the very pages that a gathered unit has
/// left, and the resident size follows the peak in use rather than the sum of each size's peak.
class Arena : Immovable {
 public:
  /// Null if the system has no more. `bytes` is a multiple of 64.
  std::byte* allocate(std::size_t bytes);
  void free(std::byte* data, std::size_t bytes);
  /// Gives the system the pages behind each mapping's last block.
  void trim();
  /// Gives it whole pages from the gaps, the highest first, until `touched` is at most `bytes`.
  void shed(std::size_t bytes);

  /// The bytes that were ever handed out and not given back since, and so may be resident.
  std::size_t touched() const { return touched_; }

 private:
  struct Mapping {
    std::size_t bytes;
    std::size_t touched = 0;
  };

  /// The smallest gap between blocks that fits, or else the end of the mapping where the fewest new
  /// pages would be touched, or else null.
  std::byte* find_gap(std::size_t bytes) const;
  void add_gap(std::byte* data, std::size_t bytes);
  /// Returns its size.
  std::size_t remove_gap(std::map<std::byte*, std::size_t>::iterator gap);

  /// Counts the pages that were shed from this range as touched again.
  void reclaim(std::byte* begin, std::byte* end);

  std::map<std::byte*, Mapping> mappings_;
  std::map<std::byte*, std::size_t> gaps_;
  std::set<std::pair<std::size_t, std::byte*>> gaps_by_size_;  // but for the ends of mappings
  std::set<std::byte*> shed_;  // pages within what mappings have touched
  std::size_t touched_ = 0;
};

}  // namespace shardgrad::detail
