#include "shardgrad/kernels/cuda/launch.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// Takes the last digit off a number in a mixed radix.
__device__ std::int64_t peel(std::int64_t& index, std::int64_t radix) {
  const std::int64_t digit = index % radix;
  index /= radix;
  return digit;
}

/// One thread an entry of the columns.
template <class T>
struct UnfoldImages {
  Window::Side h, w;
  const T* images;
  T* columns;

  __device__ void operator()(std::int64_t i) const {
    std::int64_t plane = i;
    std::int64_t x = peel(plane, w.out) * w.stride - w.padding;
    std::int64_t y = peel(plane, h.out) * h.stride - h.padding;
    x += peel(plane, w.kernel) * w.dilation;
    y += peel(plane, h.kernel) * h.dilation;
    const bool inside = y >= 0 && y < h.size && x >= 0 && x < w.size;
    columns[i] = inside ? images[(plane * h.size + y) * w.size + x] : T{};
  }
};

/// One thread a pixel, which collects its own entries, so that no two threads add to one.
template <class T>
struct FoldColumns {
  Window::Side h, w;
  const T* columns;
  T* images;

  /// The position of the window whose tap `k` is on `pixel`, or −1.
  __device__ static std::int64_t position(const Window::Side& side, std::int64_t pixel,
                                          std::int64_t k) {
    const std::int64_t shifted = pixel + side.padding - k * side.dilation;
    const bool met = shifted >= 0 && shifted % side.stride == 0 && shifted / side.stride < side.out;
    return met ? shifted / side.stride : -1;
  }

  __device__ void operator()(std::int64_t i) const {
    std::int64_t plane = i;
    const std::int64_t x = peel(plane, w.size);
    const std::int64_t y = peel(plane, h.size);
    Wide<T> sum = 0;
    for (std::int64_t ky = 0; ky < h.kernel; ++ky) {
      const std::int64_t row = position(h, y, ky);
      for (std::int64_t kx = 0; kx < w.kernel && row >= 0; ++kx) {
        const std::int64_t column = position(w, x, kx);
        const std::int64_t tap = (plane * h.kernel + ky) * w.kernel + kx;
        if (column >= 0) sum += widen(columns[(tap * h.out + row) * w.out + column]);
      }
    }
    images[i] = convert<T>(sum);
  }
};

}  // namespace

void CudaBackend::unfold(Stream stream, const Window& window, Span images, Span columns) {
  const Window::Side& h = window.height;
  const Window::Side& w = window.width;
  with_floating(images.dtype, [&]<class T>(T) {
    launch(stream, window.planes * h.kernel * w.kernel * h.out * w.out,
           UnfoldImages<T>{h, w, images.as<T>(), columns.as<T>()});
  });
}

void CudaBackend::fold(Stream stream, const Window& window, Span columns, Span images) {
  with_floating(images.dtype, [&]<class T>(T) {
    launch(stream, window.planes * window.height.size * window.width.size,
           FoldColumns<T>{window.height, window.width, columns.as<T>(), images.as<T>()});
  });
}

}  // namespace shardgrad::detail::cuda
