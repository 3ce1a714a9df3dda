#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shardgrad/runtime/dims.h"

namespace shardgrad::detail {

/// An equation of `einsum`, with a label for every dimension. Those of "..." are the digits, which
/// count from its last dimension.
struct Equation {
  /// Throws unless it is well formed, and fits operands of these shapes.
  Equation(std::string_view text, const std::vector<Dims>& shapes);

  std::vector<std::string> operands;
  std::string result;
  std::map<char, std::int64_t> sizes;
};

}  // namespace shardgrad::detail
