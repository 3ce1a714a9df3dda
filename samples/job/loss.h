#pragma once

#include <shardgrad/shardgrad.h>

namespace samples {

/// What a step descends.
struct Loss {
  shardgrad::Tensor total;
  /// The part of it that is a gradient penalty, or undefined.
  shardgrad::Tensor penalty{};

  /// Both, as constants of [2].
  shardgrad::Tensor figures() const {
    return shardgrad::stack(
        {total.detach(), penalty.defined() ? penalty.detach() : shardgrad::zeros_like(total)});
  }
};

}  // namespace samples
