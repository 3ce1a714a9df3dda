#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/rounding.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// How one side is resized: each `new_pixels` of the result span `old_pixels`.
struct Resizing {
  std::int64_t dim, out;
  double old_pixels, new_pixels;

  Tensor positions(Device device) const { return arange(out, {DType::Float64, device}); }

  Tensor nearest(const Tensor& x) const {
    // Which pixel a start on a boundary falls in depends on rounding, so this rounds as PyTorch
    // does wherever float32 can tell the pixels apart.
    const DType dtype = std::max(out, x.size(dim)) < (1 << 20) ? DType::Float32 : DType::Float64;
    const Tensor starts =
        to(to(positions(x.device()), dtype) * (old_pixels / new_pixels), DType::Int64);
    return index_select(x, dim, clamp(starts, {}, x.size(dim) - 1));
  }

  /// Along a line or a cubic.
  Tensor blended(const Tensor& x, const InterpolateOptions& options) const {
    const bool linear = options.mode == Interpolation::Linear;
    if (linear && out == x.size(dim)) return x.clone();
    const std::int64_t last = x.size(dim) - 1;
    const Tensor at = positions(x.device());
    Tensor centres = options.align_corners ? at * last / std::max<std::int64_t>(out - 1, 1)
                                           : (at + 0.5) * old_pixels / new_pixels - 0.5;
    if (linear) centres = clamp(centres, 0, last);
    const Tensor before = to(floor(centres), DType::Int64);
    Dims along = out;
    for (std::int64_t i = dim + 1; i < x.dim(); ++i) along.push_back(1);
    Tensor y;
    for (const auto& [step, weight] : taps(options.mode, reshape(centres - before, along))) {
      y = sum_or_either(
          y, index_select(x, dim, clamp(before + step, 0, last)) * to(weight, x.dtype()));
    }
    return y;
  }
};

std::vector<Resizing> resizings(const Images& images, const InterpolateOptions& options) {
  const std::vector<double>& factors = options.scale_factor;
  if (options.size.empty() == factors.empty()) {
    fail("interpolate: give either a size or a scale factor");
  }
  if (factors.size() > 1 && factors.size() != images.sides()) {
    fail("interpolate: {} scale factors do not fit the sides of {}", factors.size(),
         images.shape());
  }
  std::vector<Resizing> all;
  for (std::size_t i = 0; i < images.sides(); ++i) {
    const auto dim = static_cast<std::int64_t>(i + 2);
    const auto size = static_cast<double>(images.size()[i]);
    if (factors.empty()) {
      const std::int64_t out = images.per_side("size", options.size, 1)[i];
      all.push_back({dim, out, size, static_cast<double>(out)});
      continue;
    }
    const double factor = factors[i % factors.size()];
    if (!(size * factor >= 1 && size * factor <= Images::kLongestSide)) {
      fail("interpolate: a scale factor of {} gives {} no side from 1 to {}", factor,
           images.shape(), Images::kLongestSide);
    }
    all.push_back({dim, static_cast<std::int64_t>(size * factor), 1, factor});
  }
  return all;
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  constexpr const char* op = "interpolate";
  Dims shape = array_of(op, x).shape;
  if (shape.size() < 3 || shape.size() > 5) {
    fail("{}: {} is not [batch, channels, ...] with one to three sides", op, shape);
  }
  const bool blends = options.mode == Interpolation::Linear || options.mode == Interpolation::Cubic;
  if (options.align_corners && !blends) {
    fail("{}: only a linear or cubic mode can align the corners", op);
  }
  std::vector<Resizing> steps = resizings(Images(op, shape.size() - 2, x), options);
  for (const Resizing& step : steps) shape[step.dim] = step.out;
  checked_count(op, shape);
  if (options.mode == Interpolation::Area) {
    return std::array{adaptive_avg_pool1d, adaptive_avg_pool2d,
                      adaptive_avg_pool3d}[steps.size() - 1](x, subshape(shape, 2, shape.size()));
  }
  // With the sides that shrink first, nothing on the way is larger than both x and the result.
  std::stable_partition(steps.begin(), steps.end(),
                        [&](const Resizing& step) { return step.out < x.size(step.dim); });
  return in_float32(op, x, [&](Tensor y) {
    for (const Resizing& step : steps) {
      y = blends ? step.blended(y, options) : step.nearest(y);
    }
    return y;
  });
}

Tensor upsample_nearest2d(const Tensor& x, const Dims& scale_factor) {
  const Images images("upsample_nearest2d", 2, x);
  const Dims scale = images.per_side("scale factor", scale_factor, 1);
  const std::int64_t height = images.size()[0];
  const std::int64_t width = images.size()[1];
  Dims shape = x.shape();
  shape[shape.size() - 2] *= scale[0];
  shape.back() *= scale[1];
  checked_count(images.op(), shape);
  const std::int64_t planes = x.numel() / (height * width);
  // Without the copy, the pixels of a 1 × 1 image would be one element that cannot be written.
  return x.reshape({planes, height, 1, width, 1})
      .expand({planes, height, scale[0], width, scale[1]})
      .clone()
      .reshape(shape);
}

}  // namespace shardgrad
