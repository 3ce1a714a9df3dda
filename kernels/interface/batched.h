#pragma once

#include <span>

#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail {

/// to = factor × from, or to += that. With no `from`, it counts as zeros.
struct CopyPart {
  std::int64_t count = 0;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  bool adds = false;
};

/// The operands of `Backend::adam`. If there is a `rounded`, it gets the new weights as bfloat16.
struct AdamPart {
  std::int64_t count = 0;
  const std::byte* gradient = nullptr;
  std::byte* weight = nullptr;
  std::byte* mean = nullptr;
  std::byte* variance = nullptr;
  std::byte* rounded = nullptr;
};

/// The operands of `Backend::hash`.
struct HashPart {
  std::int64_t bytes = 0;
  const std::byte* from = nullptr;
  std::byte* total = nullptr;
};

/// Kernels that take many dense arrays at once, on a device where a launch costs more than the
/// work on a small array. No part is empty, and a `dtype` is floating.
class BatchedKernels {
 public:
  virtual ~BatchedKernels() = default;

  virtual void copy_parts(Stream stream, DType dtype, double factor,
                          std::span<const CopyPart> parts) = 0;
  virtual void adam_parts(Stream stream, DType dtype, const AdamCoefficients& coefficients,
                          std::span<const AdamPart> parts) = 0;
  virtual void hash_parts(Stream stream, std::span<const HashPart> parts) = 0;
};

}  // namespace shardgrad::detail
