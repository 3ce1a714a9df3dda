#include "shardgrad/sharding/process/device_choice.h"

#include <array>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail {
namespace {

/// Why no kernel runs on a GPU, or nothing. It may be too old for the code that was built, its
/// driver may be too old for the toolkit, or a library may be missing.
std::string try_out(Device gpu) {
  try {
    driver(gpu).select(gpu);
    filled(1, 0, DType::Float32, gpu);
    return {};
  } catch (const Error& cause) {
    return cause.what();
  }
}

[[noreturn]] void refuse(const std::string& obstacles) {
  fail("World: cuda was asked for, but cannot be used:{}", obstacles);
}

}  // namespace

Device choose_device(Communicator& ranks, std::optional<DeviceType> wanted,
                     std::optional<int> gpu) {
  int gpus = 0;
  std::string obstacle;
  try {
    if (wanted != DeviceType::Cpu) gpus = gpu_count();
    if (gpus == 0) obstacle = wanted == DeviceType::Cpu ? "it asks for the CPU" : "it sees no GPU";
  } catch (const Error& cause) {
    obstacle = cause.what();
  }
  // If asked for, fewer are tried. Ranks that see different ones have a GPU each, but not every
  // NCCL connects them.
  if (obstacle.empty() && !wanted && !gpu && gpus < ranks.local_size()) {
    obstacle = "its host has fewer GPUs than ranks";
  }
  std::array<std::uint8_t, 4> any{wanted == DeviceType::Cuda, !obstacle.empty(), gpu.has_value(),
                                  ranks.local_process() >= gpus};
  ranks.any(any);
  const auto [demanded, lacking, named, crowded] = any;
  if (lacking != 0 && demanded == 0) return Device::cpu();
  if (lacking != 0) refuse(list_by_rank(ranks.gather_texts(obstacle)));

  // The ranks of sibling Worlds get GPUs of their own, as far as there are enough.
  const Device device =
      Device::cuda(gpu.value_or(crowded != 0 ? ranks.local_rank() % gpus : ranks.local_process()));
  obstacle = try_out(device);
  std::array<std::uint8_t, 1> failed{!obstacle.empty()};
  ranks.any(failed);
  if (failed[0] == 0) return device;
  const std::string obstacles = list_by_rank(ranks.gather_texts(obstacle));
  if (demanded != 0 || named != 0) refuse(obstacles);
  warn("unusable GPU", "World: running on the CPU, since a GPU cannot be used:" + obstacles);
  return Device::cpu();
}

}  // namespace shardgrad::detail
