#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/language/function_ref.h"

namespace shardgrad::detail {

/// A function from a state to the next, which gives the same when it is called again.
class Iterated {
 public:
  virtual ~Iterated() = default;

  /// The state's tensors are all sharded or all plain, and some may be undefined. Each requires a
  /// gradient, even if the thread does not record. `depends_on` must be shown tensors whose graphs
  /// lead to all else that the step is differentiable for.
  virtual std::vector<Tensor> step(std::int64_t step, const std::vector<Tensor>& state,
                                   FunctionRef<void(const Tensor&)> depends_on) = 0;
};

/// The `wanted` tensors of the state after so many steps, which are recorded as one node. Its
/// derivative halves the run again and again, so it keeps log₂ `steps` states and one step's graph,
/// and takes each step about half that many times more.
std::vector<Tensor> iterate(const char* op, const std::shared_ptr<Iterated>& function,
                            std::int64_t steps, const std::vector<Tensor>& state,
                            const std::vector<std::size_t>& wanted);

}  // namespace shardgrad::detail
