// A new pixel is a sum over taps of a weight and a pixel that is picked. Places are in float64.

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/rounding.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kGridSample = "grid_sample";

/// For each point, a pixel's place among those of the sides so far, whether it is one, and its
/// weight.
struct Tap {
  Tensor place, inside, weight;
};

/// One side of the images.
struct GridSide {
  std::int64_t size;
  GridSampleOptions options;

  /// Where the padding finds the value of a position.
  Tensor folded(Tensor at) const {
    if (options.padding_mode == GridPadding::Zeros) return at;
    const auto last = static_cast<double>(size - 1);
    if (options.padding_mode == GridPadding::Reflection && size > 1) {
      const double low = options.align_corners ? 0 : -0.5, span = last - 2 * low;
      at = low + span - abs(remainder(at - low, 2 * span) - span);
    }
    // At the edge itself the slope is 0, since no pixel lies beyond.
    return where(at <= 0, 0, where(at >= last, last, at));
  }

  Tap tap(const Tensor& pixel, const Tensor& weight) const {
    const Tensor inside = logical_and(pixel >= 0, pixel < size);
    return {to(where(inside, pixel, 0), DType::Int64), inside, weight};
  }

  std::vector<Tap> taps_of(const Tensor& coordinate) const {
    const auto length = static_cast<double>(size);
    Tensor at = options.align_corners ? (coordinate + 1) * ((length - 1) / 2)
                                      : ((coordinate + 1) * length - 1) / 2;
    const bool cubic = options.mode == Interpolation::Cubic;
    if (!cubic) at = folded(at);
    if (options.mode == Interpolation::Nearest) {
      return {tap(round(at.detach()), 1 + flat_slope(at))};
    }
    const Tensor before = floor(at.detach());
    std::vector<Tap> all;
    for (const auto& [step, weight] : taps(options.mode, at - before)) {
      all.push_back(tap(cubic ? folded(before + step) : before + step, weight));
    }
    return all;
  }
};

/// The sum over the taps of the sides that are left, for pixels of [batch, places, channels].
Tensor sampled(const Tensor& pixels, std::span<const std::vector<Tap>> sides, const Dims& sizes,
               const Tap& so_far) {
  if (sides.empty()) {
    const Tensor picked = take_along_dim(pixels, so_far.place, 1);
    return where(so_far.inside, picked, 0) * to(so_far.weight, pixels.dtype());
  }
  Tensor y;
  for (Tap next : sides.front()) {
    if (so_far.place.defined()) {
      next = {so_far.place * sizes[sizes.size() - sides.size()] + next.place,
              logical_and(so_far.inside, next.inside), so_far.weight * next.weight};
    }
    y = sum_or_either(y, sampled(pixels, sides.subspan(1), sizes, next));
  }
  return y;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, GridSampleOptions options) {
  check_factor_types(kGridSample, x, grid);
  const std::int64_t sides = x.dim() - 2;
  if (sides < 1 || sides > 3 || grid.dim() != x.dim() || grid.size(0) != x.size(0) ||
      grid.size(-1) != sides) {
    fail(
        "{}: {} and {} are not [batch, channels, sides...] and [batch, new sides..., coordinates], "
        "for one to three sides",
        kGridSample, x.shape(), grid.shape());
  }
  if (options.mode == Interpolation::Area) {
    fail("{}: a point has no area; use another mode", kGridSample);
  }
  const Dims sizes = Images(kGridSample, sides, x).size();

  const Tensor points = flatten(to(grid, DType::Float64), 1, -2);
  std::vector<std::vector<Tap>> all;
  all.reserve(sides);
  for (std::int64_t i = 0; i < sides; ++i) {
    all.push_back(GridSide{sizes[i], options}.taps_of(slice(points, 2, sides - 1 - i, sides - i)));
  }
  return in_float32(kGridSample, x, [&](const Tensor& wide) {
    const Tensor y = sampled(contiguous(transpose(flatten(wide, 2), 1, 2)), all, sizes, {});
    return unflatten(contiguous(transpose(y, 1, 2)), 2, subshape(grid.shape(), 1, sides + 1));
  });
}

}  // namespace shardgrad
