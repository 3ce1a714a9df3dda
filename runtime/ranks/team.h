#pragma once

#include <compare>

namespace shardgrad::detail {

/// A way to deal all ranks into teams of `size` ranks that lie `stride` apart. With 6 ranks:
///
///     {3, 1}    0 1 2,  3 4 5        the groups that hold a copy each
///     {2, 3}    0 3,  1 4,  2 5      the ranks that hold like sections
struct Team {
  int size = 1;
  int stride = 1;

  /// A rank's place in its team.
  constexpr int place_of(int rank) const { return rank / stride % size; }
  /// The rank that has that place in the same team as `rank`.
  constexpr int mate(int rank, int place) const { return rank + (place - place_of(rank)) * stride; }

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied `!= 0` for a pointer
  friend auto operator<=>(const Team&, const Team&) = default;
};

/// Which of the owners that hold the same elements one is.
struct Replica {
  int index = 0;
  int count = 1;

  /// In a sum over a tensor's elements, only the first counts.
  bool first() const { return index == 0; }
};

}  // namespace shardgrad::detail
