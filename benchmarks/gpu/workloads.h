#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>
#include <string>
#include <vector>

/// The steps that the GPU benchmark times. pytorch_workloads.py has the same in PyTorch.
namespace samples::gpu {

namespace sg = shardgrad;

struct Workload {
  /// Computes a step's gradients.
  std::function<void()> gradients;
  /// Steps the optimizer, if there is one.
  std::function<void()> update = [] {};
};

std::vector<std::string> workload_names();

/// Makes a model and its batch on the World's device. A `small` one has the same ops, in a fraction
/// of the size.
Workload make_workload(const std::string& name, bool small, sg::World& world);

}  // namespace samples::gpu
