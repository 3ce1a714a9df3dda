#include "shardgrad/nn/models/layers/activated.h"

#include "shardgrad/autograd/recompute/run.h"
#include "shardgrad/runtime/memory/transient.h"

namespace shardgrad::detail {

Tensor project_activated(const Projection& layer, Activation activation,
                         std::vector<Tensor> operands, const Residual& residual) {
  constexpr const char* kOp = "activation";
  const Tensor inner = activation(operands);
  Tensor out = layer(inner, residual);
  // Without a graph of its own the activation has not kept its operands, a checkpoint keeps nothing
  // anyway, and on a GPU elementwise work is dear beside the products.
  if (!inner.requires_grad() || Run::any() || inner.device().type != DeviceType::Cpu) return out;
  for (Tensor& operand : operands) operand = operand.detach();
  make_transient(*array_of(kOp, inner).storage, [activation, operands = std::move(operands)] {
    return array_of(kOp, activation(operands));
  });
  return out;
}

}  // namespace shardgrad::detail
