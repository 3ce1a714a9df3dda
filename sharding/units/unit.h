#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardgrad/runtime/memory/array.h"
#include "shardgrad/sharding/policy/demand.h"
#include "shardgrad/sharding/units/layout.h"
#include "shardgrad/sharding/units/placement.h"

namespace shardgrad::detail {

/// A limit on one kind of full-size buffer, and what counts against it.
struct Budget {
  std::size_t limit = 0;
  std::size_t used = 0;

  bool fits(std::size_t more) const { return used <= limit && more <= limit - used; }
};

/// The budgets of one call of `shard`.
struct Budgets {
  Budget gathers;
  Budget gradients;
};

/// One tensor of a unit.
class Member {
 public:
  explicit Member(std::string called) : name(std::move(called)) {}

  /// This rank's elements. Undefined where the unit has no such tensor, as for an absent gradient.
  const Array& piece() const { return piece_; }
  void set_piece(Array piece) {
    if (piece.defined()) piece.storage->mark_internal();
    piece_ = std::move(piece);
  }

  std::string name;
  /// The storage through which this rank's program sees the tensor, while it has one.
  std::weak_ptr<Storage> storage;

 private:
  Array piece_;
};

/// Tensors that are gathered together, or whose gradients are reduced together.
struct Unit {
  enum class Role : std::uint8_t {
    Values,     ///< Tensors that only a meeting writes: parameters, optimizer state, results.
    Gradients,  ///< The gradients of another unit, which backward passes add to at any time.
    OpenSums,   ///< What a reducing `grad` is adding to. It becomes `Values` when that ends.
  };

  UnitId id = 0;
  Role role = Role::Values;
  /// For any role but `Values`: the unit whose gradients are summed here.
  UnitId origin = 0;
  DType dtype = DType::Float32;
  /// Whether its tensors were frozen when they were sharded.
  bool frozen = false;
  Placement placement;
  std::shared_ptr<const Layout> layout;
  std::shared_ptr<Budgets> budgets;
  std::vector<Member> members;

  /// A unit of values with no pieces, placed and laid out like this one, and with no id yet.
  std::shared_ptr<Unit> like(DType of) const;

  std::size_t bytes() const { return layout->size() * element_size(dtype); }
  /// Which of a member's elements this rank has.
  Range own_elements(std::size_t member) const {
    return layout->piece(member, placement.section());
  }
  /// Where they lie in a full-size buffer.
  Range own_place(std::size_t member) const;
  /// Where all of this rank's section does.
  Range own_section() const;
  /// Uninitialised room for a member's piece.
  Array new_piece(const char* op, std::size_t member) const { return new_piece(op, member, dtype); }
  Array new_piece(const char* op, std::size_t member, DType of) const;

  /// Whether copies of its pieces cross a bus, and so are made as transfers are.
  bool copies_beside() const;
  /// Says that its pieces will soon be read.
  void expect() const;

  /// How errors name it.
  std::string describe() const;
  /// Puts an event on the timeline, if there is one.
  void trace(const char* event, const char* cause) const;
};

}  // namespace shardgrad::detail
