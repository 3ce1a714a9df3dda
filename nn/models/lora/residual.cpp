#include "shardgrad/nn/models/lora/residual.h"

#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/linalg.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

// Either part is a projection of the weight: PiSSA's onto its leading singular vectors, and
// OLoRA's, which is scaled, onto the span of its first columns.
void subtract_initial_part(Projection& layer, const std::string& method, std::int64_t rank,
                           double scale) {
  const NoGrad unrecorded;
  Tensor w = layer.weight().to(DType::Float64);
  if (layer.order() == Projection::Order::InOut) w = w.t();
  if (rank > std::min(w.size(0), w.size(1))) {
    fail("load_adapter: {} cannot take a rank of {} from a weight of {}", method, rank, w.shape());
  }
  if (method == "olora") {
    const Tensor columns = w.slice(1, 0, rank);
    return layer.subtract(scale * columns,
                          linalg::solve(matmul(columns.t(), columns), matmul(columns.t(), w)));
  }
  const bool tall = w.size(0) > w.size(1);
  const auto [values, vectors] = linalg::eigh(tall ? matmul(w.t(), w) : matmul(w, w.t()));
  const Tensor leading = vectors.slice(1, -rank);
  tall ? layer.subtract(matmul(w, leading), leading.t())
       : layer.subtract(leading, matmul(leading.t(), w));
}

}  // namespace shardgrad::detail
