#include "shardgrad/kernels/cuda/images.h"
#include "shardgrad/kernels/cuda/launch.cuh"

namespace shardgrad::detail::cuda {
namespace {

using Side = Window::Side;

/// One thread an entry of the columns.
template <class T>
struct UnfoldImages {
  Window window;
  const T* images;
  T* columns;

  __device__ void operator()(std::int64_t entry) const {
    std::int64_t rest = entry;
    Place pixel = window.peel(rest, &Side::out);
    const std::int64_t image = rest % window.images;
    rest /= window.images;
    const Place tap = window.peel(rest, &Side::kernel);
    bool inside = true;
    for (std::size_t i = 0; i < 3; ++i) {
      const Side& side = window.sides[i];
      pixel[i] = side.start(pixel[i]) + tap[i] * side.dilation;
      inside = inside && pixel[i] >= 0 && pixel[i] < side.size;
    }
    const T* plane = images + (image * window.channels + rest) * window.pixels();
    columns[entry] = inside ? plane[window.index_of(pixel, &Side::size)] : T{};
  }
};

/// One thread a pixel, which collects its own entries, so that no two threads add to one.
template <class T>
struct FoldColumns {
  Window window;
  /// The box of pixels that the window reaches.
  std::array<Range, 3> reached;
  const T* columns;
  T* images;

  /// The position whose tap is on the pixel, or −1.
  __device__ static std::int64_t position(const Side& side, std::int64_t pixel, std::int64_t tap) {
    const std::int64_t shifted = pixel + side.padding - tap * side.dilation;
    const bool met = shifted >= 0 && shifted % side.stride == 0 && shifted / side.stride < side.out;
    return met ? shifted / side.stride : -1;
  }

  __device__ void operator()(std::int64_t plane) const {
    Place pixel{};
    std::array<Range, 3> taps{};
    for (std::size_t i = 3; i-- > 0;) {
      pixel[i] = reached[i].begin + plane % reached[i].size();
      plane /= reached[i].size();
      taps[i] = {0, window.sides[i].kernel};
    }
    const std::int64_t image = plane / window.channels;
    const std::int64_t channel = plane % window.channels;
    T sum = 0;
    each_place(taps, [&](const Place& tap) {
      Place at{};
      for (std::size_t i = 0; i < 3; ++i) {
        at[i] = position(window.sides[i], pixel[i], tap[i]);
        if (at[i] < 0) return;
      }
      const std::int64_t row = channel * window.taps() + window.index_of(tap, &Side::kernel);
      sum += columns[(row * window.images + image) * window.positions() +
                     window.index_of(at, &Side::out)];
    });
    images[plane * window.pixels() + window.index_of(pixel, &Side::size)] += sum;
  }
};

/// One thread an element of the result.
template <class T>
struct PoolPlanes {
  Pooler kind;
  Pooling pooling;
  const T* in;
  Span out;

  __device__ void operator()(std::int64_t i) const {
    const Window& window = pooling.window;
    std::int64_t plane = i;
    if (kind == Pooler::Shares) {
      const Place pixel = window.peel(plane, &Side::size);
      out.as<T>()[i] = convert<T>(pooling.shares(in + plane * window.positions(), pixel));
      return;
    }
    const Place position = window.peel(plane, &Side::out);
    if (kind == Pooler::Mean) {
      out.as<T>()[i] = convert<T>(pooling.mean(in + plane * window.pixels(), position));
    } else {
      out.as<std::int64_t>()[i] = pooling.largest(in + plane * window.pixels(), position);
    }
  }
};

/// One thread a pixel, which collects what it has won.
template <class T>
struct UnpoolPlanes {
  Pooling pooling;
  const std::int64_t* winners;
  const T *values, *before;
  T* after;

  __device__ void operator()(std::int64_t i) const {
    std::int64_t plane = i;
    const Place pixel = pooling.window.peel(plane, &Side::size);
    const std::int64_t first = plane * pooling.window.positions();
    const double won = pooling.winnings(winners + first, values + first, pixel);
    after[i] = convert<T>(before != nullptr ? convert<double>(before[i]) + won : won);
  }
};

std::int64_t entries_of(const Window& window) {
  return window.channels * window.taps() * window.images * window.positions();
}

}  // namespace

ImageKernels& CudaBackend::images() {
  static auto* const kernels = new CudaImages;
  return *kernels;
}

void CudaImages::unfold(Stream stream, const Window& window, Span images, Span columns) {
  with_floating(images.dtype, [&]<class T>(T) {
    launch(stream, entries_of(window),
           {bytes_of(window.images * window.channels * window.pixels(), {images}) +
            bytes_of(entries_of(window), {columns})},
           UnfoldImages<T>{window, images.as<T>(), columns.as<T>()});
  });
}

void CudaImages::fold(Stream stream, const Window& window, Span columns, Span images) {
  std::array<Range, 3> reached;
  std::int64_t pixels = window.images * window.channels;
  for (std::size_t i = 0; i < 3; ++i) {
    const Side& side = window.sides[i];
    reached[i] = {std::clamp<std::int64_t>(side.start(0), 0, side.size),
                  std::clamp<std::int64_t>(side.start(side.out - 1) + side.reach(), 0, side.size)};
    pixels *= reached[i].size();
  }
  with_real(images.dtype, [&]<class T>(T) {
    launch(stream, pixels,
           {bytes_of(entries_of(window), {columns}) + bytes_of(pixels, {images, images})},
           FoldColumns<T>{window, reached, columns.as<T>(), images.as<T>()});
  });
}

void CudaImages::pool(Stream stream, Pooler kind, const Pooling& pooling, Span in, Span out) {
  const Window& window = pooling.window;
  const std::int64_t places = kind == Pooler::Shares ? window.pixels() : window.positions();
  const std::int64_t planes = window.images * window.channels;
  const Cost cost{bytes_of(planes * (window.pixels() + window.positions() - places), {in}) +
                  bytes_of(planes * places, {out})};
  with_floating(in.dtype, [&]<class T>(T) {
    launch(stream, planes * places, cost, PoolPlanes<T>{kind, pooling, in.as<T>(), out});
  });
}

void CudaImages::unpool(Stream stream, const Pooling& pooling, Span winners, Span values,
                        Total pixels) {
  const Window& window = pooling.window;
  const std::int64_t planes = window.images * window.channels;
  const Cost cost{bytes_of(planes * window.positions(), {winners, values}) +
                  bytes_of(planes * window.pixels(), {pixels.before, pixels.after})};
  with_floating(values.dtype, [&]<class T>(T) {
    launch(stream, planes * window.pixels(), cost,
           UnpoolPlanes<T>{pooling, winners.as<std::int64_t>(), values.as<T>(),
                           pixels.before.as<T>(), pixels.after.as<T>()});
  });
}

}  // namespace shardgrad::detail::cuda
