#pragma once

#include <cmath>

#include "shardgrad/nn/optim/state.h"
#include "shardgrad/nn/optimizer.h"
#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad {

struct optim::Optimizer::Update {
  std::size_t group = 0;
  double lr = 0;
  std::int64_t step = 0;  ///< 1 at the parameter's first.
  detail::Array weight;
  detail::Array gradient;
  std::array<detail::Array, detail::ParameterState::kMostMoments> moments;
  /// Like the weight, for a rule that needs it.
  detail::Array scratch;
};

namespace detail {

/// Throws unless the hyperparameter is finite, not negative, and below `limit`.
void check_hyperparameter(const char* name, double value, double limit = INFINITY);

}  // namespace detail
}  // namespace shardgrad
