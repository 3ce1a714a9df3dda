// The transforms of Winograd's F(2 × 2, 3 × 3), as in Lavin and Gray (2016). A patch x becomes
// T x Tᵀ. The lanes of a vector are channels, so images of any size fill them.

#include "shardgrad/kernels/interface/winograd.h"

#include <bit>
#include <span>
#include <vector>

#include "shardgrad/kernels/cpu/images.h"
#include "shardgrad/kernels/cpu/parallel.h"
#include "shardgrad/kernels/cpu/transpose.h"

namespace shardgrad::detail {
namespace {

using namespace cpu;

template <std::size_t N>
using Line = std::array<Floats, N>;

/// T x, and Tᵀ y, for each width of a patch.
template <std::size_t kWidth>
struct Transform;
template <>
struct Transform<4> {
  static Line<4> forth(Line<4> x) { return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; }
  static Line<4> back(Line<4> y) { return {y[0], y[1] - y[2] + y[3], y[1] + y[2] - y[0], -y[3]}; }
};
template <>
struct Transform<3> {
  static Line<4> forth(Line<3> x) {
    return {x[0], 0.5F * (x[0] + x[2] + x[1]), 0.5F * (x[0] + x[2] - x[1]), x[2]};
  }
  static Line<3> back(Line<4> y) {
    const Floats mean = 0.5F * (y[1] + y[2]);
    return {y[0] + mean, 0.5F * (y[1] - y[2]), mean + y[3]};
  }
};
template <>
struct Transform<2> {
  static Line<4> forth(Line<2> x) { return {x[0], x[0] + x[1], x[0] - x[1], -x[1]}; }
  static Line<2> back(Line<4> y) { return {y[0] + y[1] + y[2], y[1] - y[2] - y[3]}; }
};

/// Applies a function of lines to the rows of `read(row, column)`, and then to the columns.
template <std::size_t kIn, std::size_t kOut, class Read, class Write>
[[gnu::always_inline]] inline void both_ways(Line<kOut> (&function)(Line<kIn>), Read read,
                                             Write write) {
  std::array<Line<kIn>, kOut> columns;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kIn; ++i) {
    Line<kIn> row;
    for (std::size_t j = 0; j < kIn; ++j) row[j] = read(i, j);
    const Line<kOut> result = function(row);
    for (std::size_t j = 0; j < kOut; ++j) columns[j][i] = result[j];
  }
#pragma GCC unroll 4
  for (std::size_t j = 0; j < kOut; ++j) {
    const Line<kOut> result = function(columns[j]);
    for (std::size_t i = 0; i < kOut; ++i) write(i, j, result[i]);
  }
}

/// The rows that the patches cover, of one image and one vector of its channels.
class Band {
 public:
  explicit Band(const Patches& patches)
      : p_(patches),
        top_(std::clamp<std::int64_t>(p_.sides[0].first, 0, p_.sides[0].size)),
        rows_(std::clamp(p_.sides[0].first + 2 * (p_.sides[0].count - 1) + p_.width, top_,
                         p_.sides[0].size) -
              top_),
        plane_(p_.sides[0].size * p_.sides[1].size),
        pixels_(rows_ * p_.sides[1].size) {}

  /// Calls `work(band)` for each image and vector of channels.
  template <class F>
  static void each(const Patches& p, F work) {
    const std::int64_t vectors = (p.channels + kLanes<float> - 1) / kLanes<float>;
    const std::int64_t cost = p.count() / p.images * Patches::kTransformed * kLanes<float>;
    parallel_for(p.images * vectors, cost, [&](std::int64_t begin, std::int64_t end) {
      Band band(p);
      for (std::int64_t i = begin; i < end; ++i) {
        band.image_ = i / vectors;
        band.channel_ = i % vectors * kLanes<float>;
        band.channels_ = std::min(kLanes<float>, p.channels - band.channel_);
        work(band);
      }
    });
  }

  template <std::size_t kWidth>
  void transform(const float* images, float* transformed) {
    each_column(images + offset(), plane_, channels_, std::ssize(pixels_),
                [to = pixels_.data()](std::int64_t i, Floats pixel) { to[i] = pixel; });
    each_patch([&](auto at, auto pixel, auto place) {
      both_ways(
          Transform<kWidth>::forth,
          [=](int i, int j) { return pixel(i, j) != nullptr ? *pixel(i, j) : Floats{}; },
          [=](int i, int j, Floats value) { at.store(transformed + place(i, j), value); });
    });
  }

  template <std::size_t kWidth>
  void add(const float* transformed, float* images) {
    std::fill(pixels_.begin(), pixels_.end(), Floats{});
    each_patch([&](auto at, auto pixel, auto place) {
      both_ways(
          Transform<kWidth>::back, [=](int i, int j) { return at.load(transformed + place(i, j)); },
          [=](int i, int j, Floats value) {
            if (pixel(i, j) != nullptr) *pixel(i, j) += value;
          });
    });
    const auto* lanes = reinterpret_cast<const float*>(pixels_.data());
    sweep<float>(std::ssize(pixels_), [&, first = images + offset()](auto at) {
      each_column(lanes + at.index * kLanes<float>, kLanes<float>, at.count, kLanes<float>,
                  [=, this](std::int64_t channel, Floats run) {
                    if (channel >= channels_) return;
                    at.store(first + channel * plane_, at.load(first + channel * plane_) + run);
                  });
    });
  }

 private:
  std::int64_t offset() const {
    return (image_ * p_.channels + channel_) * plane_ + top_ * p_.sides[1].size;
  }

  /// Calls `work(at, pixel, place)` for each patch. `pixel(i, j)` points to one of its pixels, or
  /// is null outside the image, and `place(i, j)` is the offset of one of its 16 numbers.
  template <class F>
  [[gnu::flatten]] void each_patch(F work) {
    const Patches::Side down = p_.sides[0], across = p_.sides[1];
    std::int64_t first = image_ * down.count * across.count * p_.channels;
    const auto with = [&, pixels = pixels_.data(), rows = rows_, stride = p_.stride()](auto at) {
      for (std::int64_t row = 0; row < down.count; ++row) {
        for (std::int64_t column = 0; column < across.count; ++column, first += p_.channels) {
          const auto pixel = [=, y = down.first + 2 * row - top_, x = across.first + 2 * column](
                                 int i, int j) {
            const bool inside = y + i >= 0 && y + i < rows && x + j >= 0 && x + j < across.size;
            return inside ? pixels + (y + i) * across.size + x + j : nullptr;
          };
          work(at, pixel, [=](int i, int j) { return first + (4 * i + j) * stride; });
        }
      }
    };
    channels_ == kLanes<float> ? with(At<float, true>{channel_, channels_})
                               : with(At<float, false>{channel_, channels_});
  }

  const Patches& p_;
  std::int64_t top_, rows_, plane_;
  std::vector<Floats> pixels_;
  std::int64_t image_ = 0, channel_ = 0, channels_ = 0;
};

Magnitudes magnitudes_of(const float* numbers, std::int64_t count) {
  constexpr std::int64_t kRun = 1 << 16;  // whose exponents fit a sum of 32 bits
  constexpr double kBias = 127;
  std::int32_t largest = 0;
  std::int64_t total = 0;
  std::int64_t zeros = 0;
  for (std::int64_t first = 0; first < count; first += kRun) {
    std::int32_t sum = 0;
    std::int32_t none = 0;
    for (const float number : std::span(numbers + first, std::min(kRun, count - first))) {
      const std::int32_t exponent = std::bit_cast<std::int32_t>(number) >> 23 & 0xFF;
      largest = std::max(largest, exponent);
      sum += exponent;
      none += exponent == 0 ? 1 : 0;
    }
    total += sum;
    zeros += none;
  }
  const auto others = static_cast<double>(std::max<std::int64_t>(count - zeros, 1));
  return {largest - kBias, static_cast<double>(total) / others - kBias, zeros > 0};
}

void transform_patches(const Patches& patches, const float* images, float* transformed) {
  constexpr std::array by_width{&Band::transform<2>, &Band::transform<3>, &Band::transform<4>};
  Band::each(patches,
             [&](Band& band) { (band.*by_width[patches.width - 2])(images, transformed); });
}

void add_patches(const Patches& patches, const float* transformed, float* images) {
  constexpr std::array by_width{&Band::add<2>, &Band::add<3>, &Band::add<4>};
  Band::each(patches,
             [&](Band& band) { (band.*by_width[patches.width - 2])(transformed, images); });
}

}  // namespace

const WinogradKernels* cpu::CpuImages::winograd() const {
  static constexpr WinogradKernels kKernels{magnitudes_of, transform_patches, add_patches};
  return &kKernels;
}

}  // namespace shardgrad::detail
