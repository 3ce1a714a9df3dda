#include "shardgrad/autograd/ops/parts/formula.h"

#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/tiling.h"

namespace shardgrad::detail {

Tensor record_formula(const char* op, const Array& value, const std::vector<Tensor>& operands,
                      const Formula& formula) {
  if (!is_grad_enabled()) return wrap(value);
  Tiling::Axes axes;
  for (std::size_t dim = 0; dim < value.rank(); ++dim) {
    axes.push_back(dim == 0 ? 0 : Tiling::kUncut);
  }
  const auto cut = [rows = value.rank() > 0 ? value.shape[0] : 1, size = value.size(),
                    room = Tiling::suitable_elements(value.device())](
                       std::size_t /*order*/, FunctionRef<void(const Tiling::Tile&)> visit) {
    if (size > 0) Tiling::cut_evenly(rows, room / (size / rows), visit);
  };
  const auto part = [formula](const Tiling::Tile& /*tile*/, const std::vector<Tensor>& windows) {
    const auto wide = [&](std::size_t i) { return to(windows[i], widened(windows[i].dtype())); };
    const Tensor a = wide(0);
    const Tensor b = wide(1);
    return formula(a, b, wide(2));
  };
  return Tiling(op, {axes, axes, axes}, axes, cut, part).record(operands, {value})[0];
}

}  // namespace shardgrad::detail
