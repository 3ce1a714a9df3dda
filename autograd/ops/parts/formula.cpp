#include "shardgrad/autograd/ops/parts/formula.h"

#include <algorithm>

#include "shardgrad/autograd/ops/view.h"

namespace shardgrad::detail {

Tiling formula_tiling(const char* op, const Tensor& like, std::size_t mixed,
                      const std::vector<std::optional<Tiling::Axes>>& operands, Formula formula) {
  const std::size_t rank = like.shape().size();
  const std::size_t dims = rank - std::min(mixed, rank);
  const Tiling::Axes result = Tiling::leading_axes(rank, dims);
  std::vector<Tiling::Axes> axes;
  axes.reserve(operands.size());
  for (const std::optional<Tiling::Axes>& own : operands) axes.push_back(own.value_or(result));
  const auto part = [count = operands.size(), formula = std::move(formula)](
                        const Tiling::Tile& /*tile*/, const std::vector<Tensor>& windows) {
    std::vector<Tensor> wide(count);
    for (std::size_t i = 0; i < count; ++i) {
      if (windows[i].defined()) wide[i] = to(windows[i], widened(windows[i].dtype()));
    }
    return formula(wide);
  };
  return {op, std::move(axes), result, Tiling::cut_leading(like.shape(), dims, like.device()),
          part};
}

}  // namespace shardgrad::detail
