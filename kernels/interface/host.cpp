// The way into the CPU kernels. Unlike them, this file is compiled for any processor.

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// The first extension that the kernels were built for and this processor lacks, or null.
const char* missing_extension() {
#if SHARDGRAD_X86_LEVEL >= 3
  if (!__builtin_cpu_supports("avx2")) return "AVX2";
  if (!__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return "FMA or BMI2";
#endif
#if SHARDGRAD_X86_LEVEL >= 4
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512cd")) {
    return "AVX-512";
  }
#endif
  return nullptr;
}

}  // namespace

Backend& cpu_backend() {
  static Backend* const backend = [] {
    if (const char* extension = missing_extension()) {
      fail(
          "this build of shardgrad needs {}, which this processor lacks; build it here, or with "
          "-DSHARDGRAD_NATIVE=OFF for any processor",
          extension);
    }
    return new cpu::CpuBackend;
  }();
  return *backend;
}

}  // namespace shardgrad::detail
