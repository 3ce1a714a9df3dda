#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

/// What `project` may do beside its product.
struct ProjectOptions {
  bool transposed = false;  ///< Whether the weight is [out, in].
  Tensor bias{};
  /// A term of the result's shape and type. If nothing else can see it, the result takes its
  /// memory.
  Tensor onto{};
  bool padded = false;  ///< Whether the result, a matrix, has padded rows.
};

/// x w + bias + onto along x's last dimension, for operands that fit. A weight of a wider type is
/// rounded to x's, and its gradient is not.
///
/// It is an op of its own in either orientation, so that at every order a weight's edge leads
/// straight to the weight, and its gradient is summed in place.
Tensor project(const char* op, const Tensor& x, const Tensor& w, const ProjectOptions& options);

/// `project`, once it has checked that the operands fit and have one type.
Tensor checked_projection(const char* op, const Tensor& x, const Tensor& w,
                          const ProjectOptions& options);

/// Throws, naming `op`, unless both are floating and of one type.
void check_factor_types(const char* op, const Tensor& a, const Tensor& b);

}  // namespace shardgrad::detail
