#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>

#include "shardgrad/runtime/dims.h"
#include "shardgrad/runtime/memory/shape.h"

namespace shardgrad::detail {

/// Which elements of an op's operands an element of its results comes from. A dimension is
/// *carried* if an index of it in a result needs only the same index in the operands.
struct Footprint {
  enum class Kind : std::uint8_t {
    Unknown,      ///< Any may come from any.
    Elementwise,  ///< All are carried, but for broadcasting. The Jacobian is diagonal.
    Regrouped,    ///< The same elements in the same order, in another shape.
    Leading,      ///< The first `dims` are carried.
    Mapped,       ///< `source` says which are carried, and from where.
  };
  /// Whether it is x w + bias + onto, for inputs in that order, and how w lies.
  enum class Product : std::uint8_t { None, InOut, OutIn };

  static Footprint elementwise() { return {.kind = Kind::Elementwise, .divisible = true}; }
  static Footprint regrouped() { return {.kind = Kind::Regrouped}; }
  static Footprint leading(std::size_t dims) {
    return {.kind = Kind::Leading, .dims = static_cast<std::uint8_t>(dims)};
  }
  /// For an op that works along some of its operands' dimensions, and keeps or drops those.
  static Footprint along(DimSet mixed, std::size_t rank, bool keeps = true) {
    Footprint footprint{.kind = Kind::Mapped};
    std::size_t next = 0;
    for (std::size_t back = 0; back < rank; ++back) {
      const bool carried = !mixed.has(rank - 1 - back);
      if (carried) footprint.source[next] = static_cast<std::uint8_t>(back + 1);
      if (carried || keeps) ++next;
    }
    return footprint;
  }
  static Footprint along(std::size_t dim, std::size_t rank, bool keeps = true) {
    return along(DimSet{1U << dim}, rank, keeps);
  }
  static Footprint permuted(const Dims& order) {
    Footprint footprint{.kind = Kind::Mapped};
    for (std::size_t dim = 0; dim < order.size(); ++dim) {
      footprint.source[order.size() - 1 - dim] =
          static_cast<std::uint8_t>(order.size() - order[dim]);
    }
    return footprint;
  }
  static Footprint transposed(std::size_t a, std::size_t b, std::size_t rank) {
    Footprint footprint = along(DimSet{}, rank);
    std::swap(footprint.source[rank - 1 - a], footprint.source[rank - 1 - b]);
    return footprint;
  }
  Footprint moving() const {
    Footprint footprint = *this;
    footprint.may_only_move = true;
    return footprint;
  }
  /// The same, where every index uses all of these inputs, and of these saved tensors. The op is
  /// then `divisible`.
  Footprint with_weights(std::initializer_list<int> inputs,
                         std::initializer_list<int> saved) const {
    Footprint footprint = *this;
    for (const int input : inputs) footprint.weights |= 1U << input;
    for (const int slot : saved) footprint.saved_weights |= 1U << slot;
    footprint.divisible = true;
    return footprint;
  }

  bool is_weight(std::size_t input) const { return input < 8 && (weights >> input & 1U) != 0; }

  Kind kind = Kind::Unknown;
  std::uint8_t dims = 0;
  /// For each dimension of a result from the last, that of the operands, where 1 is their last and
  /// 0 is none.
  std::array<std::uint8_t, Dims::kCapacity> source{};
  std::uint8_t weights = 0;
  std::uint8_t saved_weights = 0;
  /// Whether its derivative also works on a part of a carried dimension, since it takes every size
  /// from its tensors.
  bool divisible = false;
  /// Whether it may keep the indices of another dimension apart too, but in other places.
  bool may_only_move = false;
  Product product = Product::None;
};

/// Where the samples of a batch lie in a tensor: its element i, in row-major order, belongs to
/// sample i / stride mod count.
struct Samples {
  std::int64_t count = 0;
  std::int64_t stride = 1;

  /// The dimension that they lie in, if it is only one.
  std::optional<std::size_t> dim_in(const Dims& shape) const;
  /// Where they lie in an operand, if they lie so in a result. They lie nowhere if the operand is
  /// broadcast to them all, which gives a stride of 0. Nothing if their dimension is not carried.
  std::optional<Samples> before(const Footprint& op, const Dims& result, const Dims& operand) const;
  /// The other way round, for an operand in which they lie in one dimension.
  std::optional<Samples> after(const Footprint& op, const Dims& operand, const Dims& result) const;

  friend bool operator==(Samples, Samples) = default;
};

}  // namespace shardgrad::detail
