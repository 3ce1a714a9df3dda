#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

// Debian 12 and Ubuntu 24.04 have a header from before DLPack 1, whose layout is fixed.
#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    std::uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace shardgrad::detail {

inline constexpr std::uint64_t kDlpackReadOnly = 1;

}  // namespace shardgrad::detail
