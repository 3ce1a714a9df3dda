#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace samples {

/// Which tenth of some labelled examples a classifier is tested on.
enum class HoldOut : std::uint8_t {
  EveryTenth,  ///< The 10th, the 20th and so on.
  ByClass,     ///< The 5th, the 15th and so on of each class.
};

/// For each example, whether it is held out. Labels are numbers of classes, from 0.
std::vector<bool> held_out(std::span<const std::int64_t> labels, HoldOut rule);

/// `EveryTenth`, unless that takes the whole of a class, or under half or over twice its share.
HoldOut fair_hold_out(std::span<const std::int64_t> labels);

}  // namespace samples
