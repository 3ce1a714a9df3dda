#include "shardgrad/autograd/ops/parts/running_statistics.h"

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

/// Replaces this rank's values of a sharded statistic by the mean over the ranks that had samples.
void average_moves(const Array& statistic, const Array& values, bool moved) {
  Owners& owners = owners_of(statistic);
  owners.meet(Meeting(kBatchNorm).on(statistic));
  owners.all_or_none(kBatchNorm, [&] {
    const auto movers = static_cast<double>(sum_words(owners, {moved ? 1U : 0U}).front());
    if (movers == 0) return;
    if (!moved) assign(values, Scalar(0));
    map<functors::Div>(kBatchNorm, values, {owners.sum(values), Scalar(movers)});
  });
}

/// One batch's way into the statistics.
struct Following {
  Device device;
  bool has_samples;
  bool of_all_ranks;

  /// Lets a kernel update a tensor as a plain, dense array of this type.
  void into(const Tensor& buffer, std::optional<DType> dtype,
            FunctionRef<void(const Array&)> kernel) const {
    if (!buffer.defined()) return kernel({});
    TensorImpl& impl = impl_of(kBatchNorm, buffer);
    const Array& array = impl.array;
    const DType type = dtype.value_or(widened(array.dtype()));
    const bool counts = !Invocation::replays();
    const Followed* before = counts ? impl.statistic() : nullptr;
    const std::int64_t batches =
        (before != nullptr ? before->batches : 0) + (has_samples && !of_all_ranks ? 1 : 0);
    Array values = before != nullptr ? before->master : Array();
    if (array.dense() && !buffer.is_sharded() && array.device() == device &&
        array.dtype() == type) {
      update(Meeting(kBatchNorm), {&buffer, 1}, {},
             [&](const Array& out, const Array& /*operand*/) { kernel(out); });
    } else {
      if (!values.defined()) values = copied(array, type);
      if (values.device() != device) values = moved(values, device);
      kernel(values);
      if (buffer.is_sharded() && is_floating(type) && !of_all_ranks && counts) {
        average_moves(array, values, has_samples);
      }
      buffer.copy_(wrap(values));
    }
    if (counts) impl.note_statistic(batches, array.dtype() == DType::BFloat16 ? values : Array());
  }
};

}  // namespace

void RunningStatistics::follow(const BatchNormPass& pass, double momentum,
                               bool of_all_ranks) const {
  if (!mean.defined() && !batches.defined()) return;
  const NoGrad unrecorded;
  const Following batch{pass.x.device(), pass.count > 0, of_all_ranks};
  const RunningCall call{pass.x.shape[1], pass.count, momentum, averages, {}, {}, {}, {}};
  batch.into(mean, {}, [&](const Array& means) {
    batch.into(variance, {}, [&](const Array& variances) {
      batch.into(batches, DType::Int64, [&](const Array& count) {
        follow_batch(call, pass.statistics, means, variances, count);
      });
    });
  });
}

}  // namespace shardgrad::detail
