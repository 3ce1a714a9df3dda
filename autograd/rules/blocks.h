#pragma once

#include <optional>
#include <span>
#include <vector>

#include "shardgrad/autograd/generator.h"
#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad::detail {

/// A length for blocks that does not depend on the number of threads.
std::int64_t fixed_block_length(Device device);

/// Applies elementwise rules to this rank's elements, in blocks that suit the cache.
///
/// A rule is any code, and may throw half way. To make its writes all or nothing with no copy of
/// the model, it is first *rehearsed* on copies of the blocks that could fail differently. The
/// memory that this took is kept, so the same calls cannot fail when they are then *performed*.
class Blocks : Immovable {
 public:
  /// Vectors of one length. A rule changes the first `targets`, and only reads the rest.
  struct Rows {
    std::vector<Array> arrays;
    std::size_t targets = 0;
    /// If other ranks hold the same elements, the position of the first in its tensor.
    std::optional<std::int64_t> replicated_at{};

    /// Notes which tensor the first row is this rank's part of.
    void are_of(const Array& tensor);
  };
  using Rule = FunctionRef<void(std::span<const Array> block)>;

  explicit Blocks(const char* op) : op_(op) {}

  /// Throws if the rule does, or if it is seen not to be elementwise. It changes nothing.
  void rehearse(const Rows& rows, Rule rule);
  /// Runs all rehearsals, and then meets, so that it throws on all owners or on none.
  void rehearse_all(Owners& owners, const char* kind, FunctionRef<void()> rehearsals);
  /// The rule gets the targets themselves, and copies of the rest.
  void perform(const Rows& rows, Rule rule);

  /// Stands in for a rehearsal of one of the library's own rules, which has arrays of these types
  /// at once, each like a block of a row of this length.
  void reserve(std::int64_t length, const std::vector<DType>& dtypes, Device device);
  /// `perform` for such a rule, which needs copies only of rows that are offloaded.
  void perform_trusted(const Rows& rows, Rule rule);

 private:
  void compare_lengths(const Rows& rows, Rule rule);
  /// Takes `most` elements at a time, and copies the block of each row but the first `in_place`.
  void each_block(const Rows& rows, Range elements, std::int64_t most, std::size_t in_place,
                  Rule rule);

  const char* op_;
  Recycler recycler_;
  /// Replicas must draw the same random numbers. If a rehearsal draws from this generator, the
  /// owners make up a seed together, which then counts the replicated rows.
  Generator rehearsed_;
  std::uint64_t common_seed_ = 0;
  bool lengths_compared_ = false;
};

}  // namespace shardgrad::detail
