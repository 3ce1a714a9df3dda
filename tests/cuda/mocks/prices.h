#pragma once

#include <cstdint>

/// What a launch would take on an H100, on paper: 2 µs, plus the longer of the time that its bytes
/// take and the time that its products take. It is an estimate, and never a measurement.
namespace mocks {

/// Operations a second.
inline constexpr double kBFloat16Rate = 650e12;
inline constexpr double kTf32Rate = 325e12;
/// For float32 without tensor cores, and for float64 with them.
inline constexpr double kExactRate = 55e12;
/// For kernels of our own on tensor cores.
inline constexpr double kOwnRate = 250e12;

struct Work {
  /// A library's function, or the mangled name of a kernel's type.
  const char* name = "";
  /// Read from the device's memory, plus written to it.
  std::int64_t bytes = 0;
  std::int64_t operations = 0;
  double rate = kOwnRate;
};

/// Counts a launch, and adds it to the log if one is kept.
void charge(const Work& work);

}  // namespace mocks
