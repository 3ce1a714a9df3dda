#include <algorithm>

#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {
namespace {

/// Clears each plane of `out`, and calls `work(pixel, entry)` for each of its entries in the
/// columns that does not fall on padding.
template <class S, class F>
void each_entry(const Window& window, S* out, std::int64_t out_plane, F work) {
  const Window::Side h = window.height;
  const Window::Side w = window.width;
  const std::int64_t entries = h.kernel * w.kernel * h.out * w.out;
  parallel_for(window.planes, entries, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin; plane < end; ++plane) {
      std::fill_n(out + plane * out_plane, out_plane, S(0));
      std::int64_t entry = plane * entries;
      for (std::int64_t tap = 0; tap < h.kernel * w.kernel; ++tap) {
        const std::int64_t top = tap / w.kernel * h.dilation - h.padding;
        const std::int64_t left = tap % w.kernel * w.dilation - w.padding;
        for (std::int64_t i = 0; i < h.out; ++i, entry += w.out) {
          const std::int64_t y = top + i * h.stride;
          if (y < 0 || y >= h.size) continue;
          for (std::int64_t j = 0, x = left; j < w.out; ++j, x += w.stride) {
            if (x >= 0 && x < w.size) work((plane * h.size + y) * w.size + x, entry + j);
          }
        }
      }
    }
  });
}

}  // namespace

void CpuBackend::unfold(Stream /*stream*/, const Window& window, Span images, Span columns) {
  const std::int64_t plane =
      window.height.kernel * window.width.kernel * window.height.out * window.width.out;
  with_real(images.dtype, [&]<class S>(S) {
    each_entry(window, columns.as<S>(), plane, [=](std::int64_t pixel, std::int64_t entry) {
      columns.as<S>()[entry] = images.as<S>()[pixel];
    });
  });
}

void CpuBackend::fold(Stream /*stream*/, const Window& window, Span columns, Span images) {
  const std::int64_t plane = window.height.size * window.width.size;
  with_real(images.dtype, [&]<class S>(S) {
    each_entry(window, images.as<S>(), plane, [=](std::int64_t pixel, std::int64_t entry) {
      images.as<S>()[pixel] += columns.as<S>()[entry];
    });
  });
}

}  // namespace shardgrad::detail::cpu
