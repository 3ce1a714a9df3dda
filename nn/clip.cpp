#include "shardgrad/nn/clip.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

using namespace detail;

Tensor clip_grad_norm_(const Parameters& parameters, double max_norm, ClipOptions options) {
  constexpr const char* op = "clip_grad_norm_";
  std::vector<Tensor> gradients = parameters.tensors();
  checked_by_all(op, gradients, [&] {
    if (!(max_norm >= 0)) fail("{}: the limit is {}, and cannot be negative", op, max_norm);
    check_trainable_together(op, parameters);
    Invocation::require_inside(op, gradients);
  });
  Owners& owners = meet_on(Meeting(op).with("max_norm", max_norm), gradients);
  for (Tensor& tensor : gradients) tensor = wrap(settled_gradient(impl_of(op, tensor)));

  Tensor norm;
  Tensor scale;
  owners.all_or_none(op, [&] {
    norm = parameters.with_tensors(gradients).norm();
    if (options.error_if_nonfinite && !is_finite(norm.item<double>())) {
      fail(
          "{}: the gradients' norm is {}, so they cannot be clipped; skip this step, or find the "
          "cause with sg::DetectAnomaly",
          op, norm.item<double>());
    }
    scale = clamp(max_norm / (norm + 1e-6), {}, 1);
  });
  owners.commit([&] {
    for (const Tensor& gradient : gradients) {
      if (!gradient.defined()) continue;
      const Array local = owners.local(array_of(op, gradient));
      map<functors::Mul>(op, local, {local, array_of(op, scale)});
      owners.written(array_of(op, gradient));
    }
  });
  return norm;
}

}  // namespace shardgrad::nn
