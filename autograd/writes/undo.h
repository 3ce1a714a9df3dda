#pragma once

#include <unordered_set>
#include <vector>

#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad::detail {

/// Makes writes all or nothing that cannot wait for a commit, since what may fail comes between
/// them.
class Undo : Immovable {
 public:
  /// `owners.all_or_none`, after which a failure puts back all that the work has had kept.
  static void all_or_none(Owners& owners, const Meeting& meeting, FunctionRef<void(Undo&)> work);

  /// Copies this owner's part of an array that is about to be written. It follows a meeting.
  void keep(const Array& target);

 private:
  struct Kept {
    Array target;
    Array part;
    Array values;
    std::uint64_t version;
  };

  Undo() = default;
  void restore();

  std::vector<Kept> kept_;
  std::unordered_set<const Storage*> sharded_;
};

}  // namespace shardgrad::detail
