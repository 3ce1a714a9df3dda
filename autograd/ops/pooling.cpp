#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/images.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/interface/images.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Array pooled(const char* op, Pooler kind, const Pooling& pooling, const Tensor& x,
             const Dims& shape) {
  Array out =
      Array::empty(op, shape, kind == Pooler::Largest ? DType::Int64 : x.dtype(), x.device());
  launch(op, {reading(array_of(op, x)), writing(out)}, [&](const Launch& call) {
    call.backend.images().pool(call.stream, kind, pooling, call[0], call[1]);
  });
  return out;
}

/// Taking the windows' means and sharing them out again are each other's derivative.
Tensor linear_pooling(const char* op, Pooler kind, const Pooling& pooling, const Tensor& x,
                      const Dims& shape) {
  return record(op, pooled(op, kind, pooling, x, shape), {x}, {},
                [op, kind, pooling](NodeContext& c) {
                  const Pooler back = kind == Pooler::Mean ? Pooler::Shares : Pooler::Mean;
                  c.give(0, linear_pooling(op, back, pooling, c.cotangent(), c.input(0).shape));
                },
                {Footprint::leading(1)});
}

Dims pooled_shape(const Images& images, const Pooling& pooling) {
  return images.shape_with(images.channels(), pooling.window, &Window::Side::out);
}

Tensor means(const Images& images, const Pooling& pooling, const Tensor& x) {
  return linear_pooling(images.op(), Pooler::Mean, pooling, x, pooled_shape(images, pooling));
}

/// The pixels that have won the positions. Taking them and handing values back to them are each
/// other's derivative.
Tensor winning_pixels(const char* op, const Pooling& pooling, const Tensor& x,
                      const Tensor& winners) {
  const Window& window = pooling.window;
  const std::int64_t planes = window.images * window.channels;
  const Tensor values = gather(x.detach().reshape({planes, window.pixels()}), 1,
                               winners.reshape({planes, window.positions()}));
  const auto derivative = [op, pooling](NodeContext& c) {
    const Tensor indices = c.saved(0);
    GradientSum sum = c.open_sum(0);
    launch(op,
           {reading(array_of(op, indices)), reading(array_of(op, c.cotangent())),
            reading(optional_array_of(sum.before)), writing(sum.after)},
           [&](const Launch& call) {
             call.backend.images().unpool(call.stream, pooling, call[0], call[1], call.total(2));
           });
    const Tensor term =
        record(op, sum.after, {c.cotangent()}, {indices},
               [op, pooling](NodeContext& back) {
                 back.give(0, winning_pixels(op, pooling, back.cotangent(), back.saved(0)));
               },
               {Footprint::leading(1)});
    c.close_sum(0, std::move(sum), term);
  };
  return record(op, array_of(op, values).as(winners.shape()), {x}, {winners}, derivative,
                {Footprint::leading(1)});
}

TopK maxima(const Images& images, const Pooling& pooling, const Tensor& x) {
  const Tensor winners =
      wrap(pooled(images.op(), Pooler::Largest, pooling, x, pooled_shape(images, pooling)));
  return {winning_pixels(images.op(), pooling, x, winners), winners};
}

Window sliding(const Images& images, const Dims& kernel_size, const PoolOptions& options) {
  const Dims& stride = options.stride.empty() ? kernel_size : options.stride;
  return images.sliding(kernel_size, {stride, options.padding, options.dilation},
                        options.ceil_mode);
}

Tensor avg_pool(const char* op, std::size_t sides, const Tensor& x, const Dims& kernel_size,
                const PoolOptions& options) {
  const Images images(op, sides, x);
  const Window window = sliding(images, kernel_size, options);
  for (const Window::Side& side : window.sides) {
    if (side.dilation != 1) {
      fail("{}: a mean has no dilation, and this is {}", op, options.dilation);
    }
  }
  if (options.divisor_override == 0) fail("{}: the divisor cannot be 0", op);
  return means(images,
               {window, false, options.count_include_pad, options.divisor_override.value_or(0)}, x);
}

TopK max_pool(const char* op, std::size_t sides, const Tensor& x, const Dims& kernel_size,
              const PoolOptions& options) {
  const Images images(op, sides, x);
  const Window window = sliding(images, kernel_size, options);
  if (!options.count_include_pad || options.divisor_override) {
    fail("{}: count_include_pad and divisor_override are options of a mean", op);
  }
  // Otherwise a window could hold no pixel.
  for (const Window::Side& side : window.sides) {
    if (2 * side.padding > side.kernel) {
      fail("{}: a padding of {} is more than half of the kernel size, {}", op, options.padding,
           kernel_size);
    }
    if (side.padding > 0 && side.dilation > side.size) {
      fail("{}: a dilation of {} can step over padded images of {}", op, options.dilation,
           x.shape());
    }
  }
  return maxima(images, {window}, x);
}

Pooling adaptive(const Images& images, const Dims& output_size) {
  const Dims out = images.per_side("output size", output_size, 1);
  Window window = images.window(1, {});
  for (std::size_t i = 0; i < out.size(); ++i) images.side(window, i).out = out[i];
  return {window, true};
}

Tensor adaptive_avg_pool(const char* op, std::size_t sides, const Tensor& x, const Dims& size) {
  const Images images(op, sides, x);
  return means(images, adaptive(images, size), x);
}

TopK adaptive_max_pool(const char* op, std::size_t sides, const Tensor& x, const Dims& size) {
  const Images images(op, sides, x);
  return maxima(images, adaptive(images, size), x);
}

}  // namespace

Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return avg_pool("avg_pool1d", 1, x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return avg_pool("avg_pool2d", 2, x, kernel_size, options);
}

Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return avg_pool("avg_pool3d", 3, x, kernel_size, options);
}

Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options).values;
}

Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options).values;
}

Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool3d", 3, x, kernel_size, options).values;
}

TopK max_pool1d_with_indices(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options);
}

TopK max_pool2d_with_indices(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options);
}

TopK max_pool3d_with_indices(const Tensor& x, const Dims& kernel_size, const PoolOptions& options) {
  return max_pool("max_pool3d", 3, x, kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, x, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, x, output_size);
}

Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, x, output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool1d_with_indices(x, output_size).values;
}

TopK adaptive_max_pool1d_with_indices(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size);
}

Tensor adaptive_max_pool2d(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool2d_with_indices(x, output_size).values;
}

TopK adaptive_max_pool2d_with_indices(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size);
}

Tensor adaptive_max_pool3d(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool3d_with_indices(x, output_size).values;
}

TopK adaptive_max_pool3d_with_indices(const Tensor& x, const Dims& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size);
}

}  // namespace shardgrad
