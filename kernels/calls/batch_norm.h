#pragma once

#include "shardgrad/kernels/interface/batch_norm.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

inline constexpr const char* kBatchNorm = "batch_norm";

/// The arrays of a `BatchNormCall`. Those that are read need not be dense.
struct BatchNormPass {
  /// As a `Total`.
  struct Result {
    Array before{}, after{};
  };

  int order = 0;
  double count = 0, eps = 0;
  Array x{}, g{}, a{}, weight{}, u{}, bias{}, origin{}, variance{}, statistics{};
  Array sums{}, totals{};

  /// Computes `sums`.
  void sum();
  /// This rank's terms of `totals`, from the sums.
  Array own_totals() const;
  /// Writes those of the results that are defined, and at order 0 the statistics.
  void finish(const std::array<Result, 2>& results, const Array& dweight = {},
              const Array& dbias = {});
};

/// Fills in the call's spans, from dense arrays.
void follow_batch(RunningCall call, const Array& statistics, const Array& mean,
                  const Array& variance, const Array& batches);

}  // namespace shardgrad::detail
