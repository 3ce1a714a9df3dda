#pragma once

#include <span>
#include <vector>

#include "shardgrad/runtime/memory/shape.h"

namespace shardgrad::detail {

/// A flat buffer of tensors, its *members*, cut into equal *sections*. The part of a member that
/// falls in one section is a *piece*. Everything counts elements.
///
///     members    |--- weight -------------|  |- bias -|
///     sections   |------- 0 --------|------- 1 --------|
///     pieces     |--- weight -------|-----|  |- bias -|
class Layout {
 public:
  /// Each section can be cut into `parts` equal parts in turn.
  Layout(std::span<const std::int64_t> sizes, int sections, int parts = 1);

  /// The size of each section.
  std::int64_t section() const { return section_; }
  std::int64_t size() const { return section_ * sections_; }
  /// Where a member lies in the buffer.
  Range place(std::size_t member) const { return places_[member]; }
  /// Which of a member's own elements fall in a section.
  Range piece(std::size_t member, int section) const;

 private:
  std::vector<Range> places_;
  std::int64_t section_;
  int sections_;
};

}  // namespace shardgrad::detail
