#include "shardgrad/autograd/recompute/transient.h"

#include <mutex>

#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

class TransientBacking final : public Backing {
 public:
  explicit TransientBacking(std::function<Array()> compute) : compute_(std::move(compute)) {}

  void hold(Access access) override {
    if (access == Access::Write) fail("a tensor that is computed at each use cannot be written");
    const std::lock_guard lock(mutex_);
    ++holds_;
  }

  std::byte* acquire(Stream /*stream*/) override {
    const std::lock_guard lock(mutex_);
    return values_.empty() ? values_.of(compute_()) : values_.data();
  }

  void release() noexcept override {
    const std::lock_guard lock(mutex_);
    if (--holds_ == 0) values_.reset();
  }

 private:
  std::function<Array()> compute_;
  std::mutex mutex_;  // threads may go back through one graph that they retain
  int holds_ = 0;
  PinnedArray values_;
};

}  // namespace

void make_transient(const Tensor& result, Activation activation, std::vector<Tensor> operands) {
  // With no graph of its own it has not kept its operands, and a checkpoint keeps nothing anyway.
  if (!result.requires_grad() || Invocation::any() || tangents_flow() ||
      !traits(result.device()).recomputes_elementwise) {
    return;
  }
  for (Tensor& operand : operands) operand = operand.detach();
  optional_array_of(result).storage->attach(
      std::make_unique<TransientBacking>([activation, operands = std::move(operands)] {
        return Array(optional_array_of(activation(operands)));
      }));
}

Tensor with_transient(Activation activation, std::vector<Tensor> operands,
                      FunctionRef<Tensor(const Tensor&)> use) {
  const Tensor inner = activation(operands);
  Tensor out = use(inner);
  make_transient(inner, activation, std::move(operands));
  return out;
}

}  // namespace shardgrad::detail
