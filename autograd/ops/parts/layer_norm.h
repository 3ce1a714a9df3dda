#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

/// Layer norm or, if it is not centred, RMS norm.
struct RowNorm {
  const char* op;
  double eps;
  bool centred = true;
};

/// Normalises the last dimension, as one kernel. The operands have been checked.
Tensor normalise_rows(const RowNorm& norm, const Tensor& x, const Tensor& weight = {},
                      const Tensor& bias = {});

}  // namespace shardgrad::detail
