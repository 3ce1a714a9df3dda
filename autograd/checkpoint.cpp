#include "shardgrad/autograd/checkpoint.h"

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/recompute/region.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

std::vector<Tensor> checkpoint(
    std::function<std::vector<Tensor>(const std::vector<Tensor>&)> function,
    std::vector<Tensor> inputs) {
  if (!function) fail("checkpoint: the function is empty");
  if (!is_grad_enabled()) return function(inputs);
  return Region::run(
      [function = std::move(function), inputs = std::move(inputs)] { return function(inputs); });
}

Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& input) {
  if (!function) fail("checkpoint: the function is empty");
  const auto call = [function = std::move(function)](const std::vector<Tensor>& inputs) {
    return std::vector{function(inputs[0])};
  };
  return checkpoint(call, std::vector{input})[0];
}

}  // namespace shardgrad
