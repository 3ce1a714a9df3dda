#pragma once

#include <cstdint>
#include <string>

namespace shardgrad {

/// A kind of processor.
enum class DeviceType : std::uint8_t { Cpu, Cuda };

/// Where a tensor's bytes live and its kernels run.
struct Device {
  DeviceType type = DeviceType::Cpu;  ///< The kind of processor.
  int index = 0;                      ///< Which GPU of this host; 0 for the CPU.

  /// The host's processor.
  static constexpr Device cpu() { return {}; }
  /// A GPU of this host.
  static constexpr Device cuda(int index = 0) { return {DeviceType::Cuda, index}; }
  /// Whether both name one device.
  friend bool operator==(Device, Device) = default;
};

/// "cpu", or "cuda:0" and so on.
std::string to_string(Device device);

/// Where new tensors and parameters go: the device of the `World`, and without one the CPU.
Device default_device();

/// Sets where new tensors and parameters go, for the whole process.
void set_default_device(Device device);

/// Waits until the device has run every kernel that was enqueued. Only timing needs this.
void synchronize(Device device = default_device());

/// Sets how many threads this process's CPU kernels may use. It starts at 1, and is independent
/// of the host's own BLAS and OpenMP settings.
void set_num_threads(int threads);

/// How many threads CPU kernels may use.
int num_threads();

/// Whether a GPU may multiply float32 matrices in TF32: false unless it was set.
bool allow_tf32();

/// Lets GPUs round the factors of float32 matmuls to 10 mantissa bits, which is much faster.
void set_allow_tf32(bool allowed);

}  // namespace shardgrad
