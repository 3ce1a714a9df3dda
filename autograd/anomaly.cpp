#include "shardgrad/autograd/anomaly.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {
namespace {

std::int64_t count_nans(const Tensor& x) {
  const Tensor nans = isnan(x);
  return nans.any().item<bool>() ? nans.sum().item<std::int64_t>() : 0;  // a rule may not count
}

}  // namespace

bool is_anomaly_enabled() { return detail::this_thread.detects_anomalies; }

DetectAnomaly::DetectAnomaly(bool enabled)
    : mode_(detail::this_thread.detects_anomalies, enabled) {}

void detail::check_result(const char* op, const Tensor& result, std::span<const Argument> inputs) {
  // A derivative may make a NaN and then mask it, so only what it gives is checked. A view of a
  // sharded tensor computes nothing, and is not worth a gather.
  if (this_thread.order > 0 || result.is_sharded()) return;
  const std::int64_t nans = count_nans(result);
  if (nans == 0) return;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = *inputs[i].tensor;
    if (input.defined() && count_nans(input) > 0) {
      fail("{}: input {}, {}, already holds a NaN", op, i, describe(array_of(op, input)));
    }
  }
  fail("{}: it gave NaN in {} of the elements of {}, from inputs that hold none", op, nans,
       result.shape());
}

void detail::check_gradient(const Node& node, std::size_t input, const Tensor& gradient) {
  const std::int64_t nans = count_nans(gradient);
  if (nans == 0) return;
  fail("{}: its derivative gave NaN in {} of the elements of {}, for input {}{}", node.name, nans,
       gradient.shape(), input,
       node.order > 0 ? "; this op is part of an earlier backward pass that was recorded" : "");
}

}  // namespace shardgrad
