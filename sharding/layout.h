#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "shardgrad/runtime/owners.h"

/// Which parameters share a unit, and where each lies in it.
namespace shardgrad::detail {

struct NamedSize {
  std::string_view name;
  std::size_t bytes;
};

/// Groups parameters, by their positions. It descends the tree of dotted names until a subtree
/// fits `unit_bytes`, and merges neighbouring siblings while they fit too.
std::vector<std::vector<std::size_t>> form_units(std::span<const NamedSize> parameters,
                                                 std::size_t unit_bytes);

/// A flat buffer of tensors, cut into one equal section a rank. Everything counts elements.
class Layout {
 public:
  Layout(std::span<const std::int64_t> sizes, int ranks);

  std::size_t slots() const { return places_.size(); }
  std::int64_t section() const { return section_; }
  std::int64_t size() const { return section_ * ranks_; }
  /// Where a tensor lies in the buffer.
  Range place(std::size_t slot) const { return places_[slot]; }
  /// Which of the tensor's own elements fall in a rank's section.
  Range share(std::size_t slot, int rank) const;

 private:
  std::vector<Range> places_;
  std::int64_t section_;
  int ranks_;
};

}  // namespace shardgrad::detail
