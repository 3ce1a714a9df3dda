#include "shardgrad/autograd/ops/parts/silu_gate.h"

#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kSiluGate = "silu_gate";

Tensor gate_gradient_formula(const Tensor& g, const Tensor& gate, const Tensor& up) {
  const Tensor s = sigmoid(gate);
  return g * up * (s + s * (1 - s) * gate);
}

Tensor gate_gradient(const Tensor& g, const Tensor& gate, const Tensor& up) {
  return record_formula(kSiluGate, pointwise<functors::SiluGateBackward>(kSiluGate, {g, gate, up}),
                        {g, gate, up}, gate_gradient_formula);
}

}  // namespace

Tensor silu_gate(const Tensor& gate, const Tensor& up) {
  return record(kSiluGate, pointwise<functors::SiluGate>(kSiluGate, {gate, up}), {gate, up},
                {gate, {up, for_input(0)}}, [](Step& s) {
                  s.give(0, [&] { return gate_gradient(s.cotangent(), s.saved(0), s.saved(1)); });
                  s.give(1, [&] { return silu_gate(s.saved(0), s.cotangent()); });
                });
}

}  // namespace shardgrad::detail
