#include "shardgrad/nn/models/layers/projection.h"

#include <cmath>

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/join.h"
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

Projection::Projection(Tensor weight) : order_(Order::OutIn), weight_(std::move(weight)) {}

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
  if (!update_) return y;
  return project("linear", low_rank(x), update_->b, {.transposed = true, .onto = std::move(y)});
}

Tensor Projection::low_rank(const Tensor& x) const {
  const Tensor input = dropout(x, update_->dropout, is_training());
  return project("linear", input, update_->a, {.transposed = true}) * update_->scale;
}

std::pair<Tensor, Tensor> Projection::as_one_product(const Tensor& x) const {
  if (!update_) return {x, weight_};
  return {cat({x, low_rank(x)}, -1), cat({weight_, update_->b.to(weight_.dtype())}, 1)};
}

void Projection::adapt(std::int64_t rank, double scale, double dropout) {
  const std::int64_t in = weight_.size(order_ == Order::OutIn ? 1 : 0);
  const std::int64_t out = weight_.numel() / in;
  const DType dtype = widened(weight_.dtype());
  update_ = {nn::init::kaiming_uniform_(nn::parameter({rank, in}, dtype), {.a = std::sqrt(5.0)}),
             nn::parameter({out, rank}, dtype), scale, dropout};
  to(weight_.device());
}

void Projection::subtract(const Tensor& b, const Tensor& a) {
  const NoGrad unrecorded;
  const DType dtype = update_->a.dtype();
  update_->a = cat({update_->a, a.to(dtype)}, 0);
  update_->b = cat({update_->b, (-b / update_->scale).to(dtype)}, 1);
}

void Projection::merge() {
  if (!update_) return;
  const NoGrad unrecorded;
  const Tensor change = matmul(update_->b, update_->a);
  weight_.add_(order_ == Order::OutIn ? change : change.t(), update_->scale);
  update_.reset();
}

}  // namespace shardgrad::detail
