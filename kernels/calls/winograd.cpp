// Once all three factors are transformed, a convolution is 16 sums over patches, channels and
// filters of pixel × filter × position. So any two factors give the third by 16 matrix products,
// and the transpose of its transform.

#include "shardgrad/kernels/calls/winograd.h"

#include <algorithm>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::winograd {
namespace {

/// Fewer channels, filters or patches than this do not repay the transforms.
constexpr std::int64_t kLeastSide = 32;
/// How many patches are transformed at once, unless one row has more.
constexpr std::int64_t kEnoughPatches = 256;
/// The limit of each transformed factor, past which unfolding takes much less memory.
constexpr std::int64_t kMostElements = std::int64_t{1} << 22;

/// How many patches, or filters, of this many channels are within that limit.
std::int64_t most_rows(std::int64_t channels) {
  return kMostElements / Patches::kTransformed / channels;
}

std::int64_t patches_along(const Window::Side& side) { return (side.out + 1) / 2; }

const WinogradKernels* kernels_for(const Array& array) {
  return backend(array.device()).images().winograd();
}

/// Some patches of a factor, and their transforms.
class Transformed {
 public:
  Transformed(const char* op, const Patches& patches, Array images)
      : op_(op),
        patches_(patches),
        images_(std::move(images)),
        numbers_(Array::empty(op, {Patches::kTransformed, patches.stride()}, DType::Float32,
                              images_.device())) {}

  void read_images() const {
    launch(op_, {reading(images_), writing(numbers_)}, [&](const Launch& call) {
      kernels_for(images_)->transform_patches(patches_, call[0].as<float>(), call[1].as<float>());
    });
  }

  void add_to_images() const {
    launch(op_, {reading(numbers_), writing(images_)}, [&](const Launch& call) {
      kernels_for(images_)->add_patches(patches_, call[0].as<float>(), call[1].as<float>());
    });
  }

  /// [patches, channels].
  Array matrix(std::int64_t i) const {
    const Dims shape{patches_.count(), patches_.channels};
    return numbers_.flat().sliced(0, i * patches_.stride(), count(shape)).as(shape);
  }

 private:
  const char* op_;
  Patches patches_;
  Array images_, numbers_;
};

/// Shows runs of images, each with a run of rows of patches, that together make all.
void cut(const Window& window, std::int64_t most_patches,
         FunctionRef<void(Range images, Range rows)> visit) {
  const auto part_of = [](std::int64_t length, std::int64_t most) {
    return (length - 1) / ((length - 1) / std::max<std::int64_t>(most, 1) + 1) + 1;
  };
  const std::int64_t height = patches_along(window.sides[1]);
  const std::int64_t enough_rows = most_patches / patches_along(window.sides[2]);
  const std::int64_t images = part_of(window.images, enough_rows / height);
  const std::int64_t rows = part_of(height, enough_rows);
  for (std::int64_t image = 0; image < window.images; image += images) {
    for (std::int64_t row = 0; row < height; row += rows) {
      visit({image, std::min(image + images, window.images)}, {row, std::min(row + rows, height)});
    }
  }
}

/// The transforms add neighbours before they multiply, so a result errs as the largest of them
/// does. And an infinity is taken from itself.
bool keeps_digits(const char* op, Convolution::Factor wanted, const std::array<Array, 3>& factors) {
  constexpr double kMostSpread = 14;
  constexpr double kMostExponent = 48;  // no sum of products overflows below that
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (i == wanted) continue;
    const Pins pins(op, {reading(factors[i])});
    const Magnitudes sizes =
        kernels_for(factors[i])
            ->magnitudes_of(reinterpret_cast<const float*>(pins[0]), factors[i].size());
    // A tap of 0, as in a stencil, is there to keep a pixel out.
    if (sizes.largest > std::min(sizes.typical + kMostSpread, kMostExponent) ||
        (i == Convolution::Filters && sizes.any_zero)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool suits(const Convolution& convolution, Convolution::Factor wanted,
           const std::array<Array, 3>& factors) {
  const Array& out = factors[wanted];
  const Window& window = convolution.window;
  const auto& [d, h, w] = window.sides;
  const auto plain = [](const Window::Side& side) {
    return side.kernel == 3 && side.stride == 1 && side.dilation == 1 && side.out > 1;
  };
  if (kernels_for(out) == nullptr || widened(out.dtype()) != DType::Float32 ||
      convolution.groups != 1 || !plain(h) || !plain(w) || d.size != 1 || d.kernel != 1 ||
      d.padding != 0) {
    return false;
  }
  const auto [fewer, more] = std::minmax(window.channels, convolution.filters);
  const std::int64_t patches = window.images * patches_along(h) * patches_along(w);
  return std::min(fewer, patches) >= kLeastSide &&
         std::max(fewer, patches_along(w)) <= most_rows(more) &&
         keeps_digits(convolution.op, wanted, factors);
}

void add_factor(const Convolution& convolution, Convolution::Factor wanted,
                const std::array<Array, 3>& factors) {
  const char* op = convolution.op;
  const Window& window = convolution.window;
  const Window::Side h = window.sides[1], w = window.sides[2];
  constexpr Patches::Side whole{3, 0, 1};
  const Transformed filters(op, {3, convolution.filters, window.channels, {whole, whole}},
                            factors[Convolution::Filters]);
  if (wanted != Convolution::Filters) filters.read_images();

  const std::int64_t room = most_rows(std::max(window.channels, convolution.filters));
  cut(window, std::min(kEnoughPatches, room), [&](Range images, Range rows) {
    const auto some = [&](Convolution::Factor factor, std::int64_t width, std::int64_t channels,
                          std::int64_t Window::Side::*extent, std::int64_t top, std::int64_t left) {
      const Patches::Side down{h.*extent, top + 2 * rows.begin, rows.size()};
      const Patches::Side across{w.*extent, left, patches_along(w)};
      Transformed part(op, {width, images.size(), channels, {down, across}},
                       factors[factor].sliced(0, images.begin, images.size()));
      if (factor != wanted) part.read_images();
      return part;
    };
    const Transformed pixels =
        some(Convolution::Pixels, 4, window.channels, &Window::Side::size, -h.padding, -w.padding);
    const Transformed positions =
        some(Convolution::Positions, 2, convolution.filters, &Window::Side::out, 0, 0);

    for (std::int64_t i = 0; i < Patches::kTransformed; ++i) {
      const Array x = pixels.matrix(i), f = filters.matrix(i), y = positions.matrix(i);
      if (wanted == Convolution::Pixels) multiply(op, y, f, x, false);
      if (wanted == Convolution::Positions) multiply(op, x, f.transposed(0, 1), y, false);
      if (wanted == Convolution::Filters) {
        multiply(op, y.transposed(0, 1), x, f, images.begin + rows.begin > 0);
      }
    }
    if (wanted == Convolution::Pixels) pixels.add_to_images();
    if (wanted == Convolution::Positions) positions.add_to_images();
  });
  if (wanted == Convolution::Filters) filters.add_to_images();
}

}  // namespace shardgrad::detail::winograd
