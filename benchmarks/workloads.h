#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>
#include <string>
#include <vector>

namespace samples {

namespace sg = shardgrad;

/// A model and what one rank trains it on. pytorch_workloads.py has the same ones.
struct Workload {
  using Batch = std::vector<sg::Tensor>;

  /// How a GPT or a Llama may differ from its definition.
  struct Variation {
    std::int64_t layers = 0;  ///< If not 0, another depth.
    sg::DType dtype = sg::DType::Float32;
  };

  static std::vector<std::string> names();
  static Workload named(const std::string& name, const Variation& variation);

  sg::Parameters parameters;
  std::function<Batch()> draw_batch;
  std::function<sg::Tensor(const Batch&)> loss;
};

}  // namespace samples
