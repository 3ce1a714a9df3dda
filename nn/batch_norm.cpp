#include "shardgrad/nn/batch_norm.h"

#include "shardgrad/autograd/collectives/peers.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/parts/batch_norm.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

BatchNormNd::BatchNormNd(std::int64_t sides, std::int64_t num_features,
                         const BatchNormNdOptions& options)
    : sides_(sides), options_(options) {
  if (const detail::Peers peers = detail::Peers::of(options.across)) {
    layer_ = peers.job->number_layer();
  }
  if (options.affine) {
    weight = init::constant_(parameter(num_features), 1);
    bias = parameter(num_features);
  }
  if (options.track_running_stats) {
    running_mean = zeros(num_features);
    running_var = ones(num_features);
    num_batches_tracked = full({}, 0);
    for (const Tensor& statistic : {running_mean, running_var}) {
      detail::impl_of("batch_norm", statistic).note_statistic(0);
    }
  }
}

void BatchNormNd::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
  visitor.buffer("running_mean", running_mean);
  visitor.buffer("running_var", running_var);
  visitor.buffer("num_batches_tracked", num_batches_tracked);
}

Tensor BatchNormNd::operator()(const Tensor& x) const {
  const auto sides = static_cast<std::int64_t>(detail::array_of("batch_norm", x).rank()) - 2;
  if (sides != sides_ && (sides != 0 || sides_ != 1)) {
    detail::fail("BatchNorm{0}d: {1} is not [batch, channels] and {0} more dimensions", sides_,
                 x.shape());
  }
  const bool tracks = is_training() && num_batches_tracked.defined();
  return detail::counting_batch_norm(
      x,
      {running_mean, running_var, tracks ? num_batches_tracked : Tensor(),
       tracks && !options_.momentum},
      weight, bias,
      {is_training() || !running_mean.defined(), options_.momentum.value_or(0), options_.eps,
       is_training() ? options_.across : Ranks()},
      layer_);
}

}  // namespace shardgrad::nn
