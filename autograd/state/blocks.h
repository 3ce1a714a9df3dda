#pragma once

#include <span>
#include <vector>

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Applies elementwise rules to this rank's elements, in blocks that suit the cache.
///
/// A rule is any code, and may throw half way. To make its writes all or nothing with no copy of
/// the model, it is first *rehearsed* on copies of the blocks that could fail differently. The
/// memory that this took is kept, so the same calls cannot fail when they are then *performed*.
class Blocks : Immovable {
 public:
  /// Plain vectors of one length. A rule changes the first `targets`, and only reads the rest.
  struct Rows {
    std::vector<Array> arrays;
    std::size_t targets = 0;
  };
  using Rule = FunctionRef<void(std::span<const Array> block)>;

  explicit Blocks(const char* op) : op_(op) {}

  /// Throws if the rule does, or if it is seen not to be elementwise. It changes nothing.
  void rehearse(const Rows& rows, Rule rule);
  /// The rule gets the targets themselves, and copies of the rest.
  void perform(const Rows& rows, Rule rule);

  /// Stands in for a rehearsal of one of the library's own rules, which makes one array at a time
  /// like a block of a row of this length.
  void reserve(std::int64_t length, DType dtype, Device device);
  /// `perform` for such a rule, which needs no copies.
  void perform_trusted(const Rows& rows, Rule rule);

 private:
  /// Copies the block of each row but the first `in_place`.
  void each_block(const Rows& rows, Range elements, std::size_t in_place, Rule rule);

  const char* op_;
  Recycler recycler_;
};

}  // namespace shardgrad::detail
