#include <algorithm>
#include <utility>
#include <vector>

#include "shardgrad/kernels/cpu/images.h"

namespace shardgrad::detail::cpu {
namespace {

using Side = Window::Side;

/// Calls `work(pixel, entry, count)` for each run of one channel's entries that lie on pixels. The
/// pixels of a run are the width's stride apart.
template <class F>
void each_run(const Window& window, std::int64_t channel, F work) {
  const Side d = window.sides[0];
  const Side h = window.sides[1];
  const Side w = window.sides[2];
  std::int64_t first_entry = channel * window.taps() * window.images * window.positions();
  each_place({Range{0, d.kernel}, Range{0, h.kernel}, Range{0, w.kernel}}, [&](const Place& tap) {
    const Range slices = d.positions_inside(tap[0]);
    const Range rows = h.positions_inside(tap[1]);
    const Range run = w.positions_inside(tap[2]);
    const std::int64_t left = w.start(run.begin) + tap[2] * w.dilation;
    for (std::int64_t image = 0; image < window.images; ++image) {
      const std::int64_t plane = image * window.channels + channel;
      for (std::int64_t z = slices.begin; z < slices.end && run.size() > 0; ++z) {
        const std::int64_t slice = plane * d.size + d.start(z) + tap[0] * d.dilation;
        for (std::int64_t y = rows.begin; y < rows.end; ++y) {
          work((slice * h.size + h.start(y) + tap[1] * h.dilation) * w.size + left,
               first_entry + (z * h.out + y) * w.out + run.begin, run.size());
        }
      }
      first_entry += window.positions();
    }
  });
}

/// Calls `work(channel, entries)` for each channel, which has that many entries in the columns.
template <class F>
void each_channel(const Window& window, F work) {
  const std::int64_t entries = window.taps() * window.images * window.positions();
  parallel_for(window.channels, entries, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t channel = begin; channel < end; ++channel) work(channel, entries);
  });
}

/// Writes `value(plane, place)` at each place among the sides' `extent`, in each plane.
template <class T, class F>
void fill_planes(const Window& window, std::int64_t Side::*extent, T* out, F value) {
  std::array<Range, 3> box;
  for (std::size_t i = 0; i < 3; ++i) box[i] = {0, window.sides[i].*extent};
  const std::int64_t places = box[0].end * box[1].end * box[2].end;
  parallel_for(window.images * window.channels, window.pixels() + window.positions(),
               [&](std::int64_t begin, std::int64_t end) {
                 T* next = out + begin * places;
                 for (std::int64_t plane = begin; plane < end; ++plane) {
                   each_place(box, [&](const Place& place) { *next++ = T(value(plane, place)); });
                 }
               });
}

}  // namespace

ImageKernels& CpuBackend::images() {
  static auto* const kernels = new CpuImages;
  return *kernels;
}

void CpuImages::unfold(Stream /*stream*/, const Window& window, Span images, Span columns) {
  const std::int64_t stride = window.sides[2].stride;
  with_real(images.dtype, [&]<class S>(S) {
    each_channel(window, [&](std::int64_t channel, std::int64_t entries) {
      std::fill_n(columns.as<S>() + channel * entries, entries, S(0));
      each_run(window, channel, [=](std::int64_t pixel, std::int64_t entry, std::int64_t count) {
        const S* __restrict from = images.as<S>() + pixel;
        S* __restrict to = columns.as<S>() + entry;
        for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
      });
    });
  });
}

void CpuImages::fold(Stream /*stream*/, const Window& window, Span columns, Span images) {
  const std::int64_t stride = window.sides[2].stride;
  with_real(images.dtype, [&]<class S>(S) {
    each_channel(window, [&](std::int64_t channel, std::int64_t /*entries*/) {
      each_run(window, channel, [=](std::int64_t pixel, std::int64_t entry, std::int64_t count) {
        const S* __restrict from = columns.as<S>() + entry;
        S* __restrict to = images.as<S>() + pixel;
        for (std::int64_t i = 0; i < count; ++i) to[i * stride] += from[i];
      });
    });
  });
}

void CpuImages::pool(Stream /*stream*/, Pooler kind, const Pooling& pooling, Span in, Span out) {
  const Window& window = pooling.window;
  with_real(in.dtype, [&]<class S>(S) {
    const S* values = in.as<S>();
    switch (kind) {
      case Pooler::Largest:
        return fill_planes(window, &Side::out, out.as<std::int64_t>(),
                           [&](std::int64_t plane, const Place& position) {
                             return pooling.largest(values + plane * window.pixels(), position);
                           });
      case Pooler::Mean:
        return fill_planes(window, &Side::out, out.as<S>(),
                           [&](std::int64_t plane, const Place& position) {
                             return pooling.mean(values + plane * window.pixels(), position);
                           });
      case Pooler::Shares:
        return fill_planes(window, &Side::size, out.as<S>(),
                           [&](std::int64_t plane, const Place& pixel) {
                             return pooling.shares(values + plane * window.positions(), pixel);
                           });
    }
  });
}

void CpuImages::unpool(Stream /*stream*/, const Pooling& pooling, Span winners, Span values,
                       Total pixels) {
  const Window& window = pooling.window;
  const std::int64_t size = window.pixels();
  const std::int64_t positions = window.positions();
  with_real(values.dtype, [&]<class S>(S) {
    parallel_for(window.images * window.channels, size + positions,
                 [&](std::int64_t begin, std::int64_t end) {
                   // One pixel may win any number of positions.
                   std::vector<double> won(size);
                   for (std::int64_t plane = begin; plane < end; ++plane) {
                     for (std::int64_t i = plane * positions; i < (plane + 1) * positions; ++i) {
                       won[winners.as<std::int64_t>()[i]] += values.as<S>()[i];
                     }
                     const S* before = pixels.before.data != nullptr
                                           ? pixels.before.as<S>() + plane * size
                                           : nullptr;
                     S* after = pixels.after.as<S>() + plane * size;
                     for (std::int64_t i = 0; i < size; ++i) {
                       after[i] = S((before != nullptr ? before[i] : 0) + std::exchange(won[i], 0));
                     }
                   }
                 });
  });
}

}  // namespace shardgrad::detail::cpu
