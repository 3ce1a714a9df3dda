#include "shardgrad/nn/models/layers/projection.h"

#include <cmath>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/nn/init.h"

namespace shardgrad::detail {

Projection::Projection(std::int64_t in, std::int64_t out, const Options& options)
    : order_(options.order),
      weight_(nn::parameter(order_ == Order::OutIn ? Dims{out, in} : Dims{in, out})),
      bias_(options.bias ? nn::parameter(out) : Tensor()) {
  nn::init::normal_(weight_, 0, options.deviation);
}

void Projection::visit(nn::Visitor& visitor) {
  visitor("weight", weight_);
  visitor("bias", bias_);
  if (!update_) return;
  visitor("lora_A.weight", update_->a);
  visitor("lora_B.weight", update_->b);
}

Tensor Projection::operator()(const Tensor& x, const Residual& residual) const {
  if (is_training() && residual.dropout > 0) {
    return residual.stream + dropout((*this)(x), residual.dropout);
  }
  const bool transposed = order_ == Order::OutIn;
  const char* op = transposed ? "linear" : "addmm";
  Tensor y = checked_projection(op, x, weight_, {transposed, bias_, residual.stream});
  const Update* update = pending();
  if (update == nullptr) return y;
  const Tensor input = dropout(x, update->dropout, is_training());
  const Tensor low = project("linear", input, update->a, {.transposed = true}) * update->scale;
  return project("linear", low, update->b, {.transposed = true, .onto = std::move(y)});
}

void Projection::adapt(std::int64_t rank, double scale, double dropout) {
  const std::int64_t in = weight_.size(order_ == Order::OutIn ? 1 : 0);
  const std::int64_t out = weight_.numel() / in;
  const DType dtype = widened(weight_.dtype());
  update_ = {nn::init::kaiming_uniform_(nn::parameter({rank, in}, dtype), {.a = std::sqrt(5.0)}),
             nn::parameter({out, rank}, dtype), scale, dropout,
             std::make_shared<std::vector<std::weak_ptr<const TensorImpl>>>()};
  to(weight_.device());
}

void Projection::merge() {
  if (const Update* update = pending()) {
    const NoGrad unrecorded;
    const Tensor change = matmul(update->b, update->a);
    weight_.add_(order_ == Order::OutIn ? change : change.t(), update->scale);
    update->merged_into->push_back(TensorAccess::impl(weight_));
  }
  update_.reset();
}

const Projection::Update* Projection::pending() const {
  if (!update_) return nullptr;
  for (const auto& weight : *update_->merged_into) {
    if (weight.lock() == TensorAccess::impl(weight_)) return nullptr;
  }
  return &*update_;
}

}  // namespace shardgrad::detail
