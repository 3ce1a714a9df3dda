#include "shardgrad/kernels/calls/convolution.h"

#include <algorithm>

#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/kernels/calls/winograd.h"

namespace shardgrad::detail {
namespace {

/// A box of images and of positions along each side.
using Box = std::array<Range, 4>;

/// How many positions a tile should have if each takes `rows` elements: what suits the cache or is
/// worth a launch, but if memory allows enough for a fast product.
std::int64_t tile_positions(std::int64_t rows, Device device) {
  const std::int64_t suitable = 2 * traits(device).tile_elements;
  constexpr std::int64_t wide_enough = 512;
  constexpr std::int64_t most_elements = std::int64_t{1} << 22;
  return std::max({suitable / rows, std::min(wide_enough, most_elements / rows), std::int64_t{1}});
}

/// Shows boxes of up to `most` positions that together make `box`, cut from `axis` on.
void cut(Box box, std::size_t axis, std::int64_t most, FunctionRef<void(const Box&)> visit) {
  if (axis == box.size()) return visit(box);
  std::int64_t inner = 1;
  for (std::size_t i = axis + 1; i < box.size(); ++i) inner *= box[i].size();
  const std::int64_t length = box[axis].end;
  const std::int64_t parts = (length - 1) / std::max<std::int64_t>(most / inner, 1) + 1;
  const std::int64_t step = (length - 1) / parts + 1;
  for (std::int64_t first = 0; first < length; first += step) {
    box[axis] = {first, std::min(first + step, length)};
    cut(box, axis + 1, most, visit);
  }
}

/// One box of a convolution, as products of matrices for each group.
class Tile {
 public:
  /// The factors are dense, and [images, ...], [groups, rows, columns] and five-dimensional.
  Tile(const Convolution& whole, const std::array<Array, 3>& factors, const Box& box)
      : op_(whole.op),
        window_(whole.window),
        pixels_(factors[Convolution::Pixels].sliced(0, box[0].begin, box[0].size())),
        filters_(factors[Convolution::Filters]),
        positions_(factors[Convolution::Positions].sliced(0, box[0].begin, box[0].size())) {
    window_.images = box[0].size();
    for (std::size_t i = 0; i < 3; ++i) {
      Window::Side& side = window_.sides[i];
      const Range range = box[i + 1];
      side.padding = -side.start(range.begin);
      side.out = range.size();
      positions_ = positions_.sliced(i + 2, range.begin, range.size());
    }
    positions_ = positions_.transposed(0, 1);
  }

  void add_to_pixels() const {
    const Array columns = matrices(filters_.shape[2], pixels_.dtype());
    multiply(op_, filters_.transposed(1, 2), rows_of_positions(), columns, false);
    launch(op_, {reading(columns), writing(pixels_)}, [&](const Launch& call) {
      call.backend.images().fold(call.stream, window_, call[0], call[1]);
    });
  }

  void add_to_filters(bool fresh) const {
    multiply(op_, rows_of_positions(), unfolded().transposed(1, 2), filters_, !fresh);
  }

  void add_to_positions(bool fresh) const {
    const Array product = matrices(filters_.shape[1], widened(positions_.dtype()));
    multiply(op_, filters_, unfolded(), product, false);
    accumulate(positions_, product.as(positions_.shape), fresh);
  }

 private:
  Dims with_rows(std::int64_t rows) const {
    return {filters_.shape[0], rows, window_.images * window_.positions()};
  }
  Array matrices(std::int64_t rows, DType dtype) const {
    return Array::empty(op_, with_rows(rows), dtype, pixels_.device());
  }

  Array unfolded() const {
    Array columns = matrices(filters_.shape[2], pixels_.dtype());
    launch(op_, {reading(pixels_), writing(columns)}, [&](const Launch& call) {
      call.backend.images().unfold(call.stream, window_, call[0], call[1]);
    });
    return columns;
  }

  Array rows_of_positions() const {
    const Dims shape = with_rows(filters_.shape[1]);
    const std::optional<Array> view = positions_.viewed(shape);
    return view ? *view : densified(positions_).as(shape);
  }

  const char* op_;
  Window window_;
  Array pixels_, filters_;
  /// [filters, images, the box's sides].
  Array positions_;
};

/// The factors that are read are dense.
void convolve_in_tiles(const Convolution& whole, Convolution::Factor wanted,
                       std::array<Array, 3> factors, bool fresh) {
  using enum Convolution::Factor;
  const Array out = factors[wanted];
  const bool by_winograd = winograd::suits(whole, wanted, factors);
  if ((by_winograd || wanted != Positions) &&
      out.dtype() != widened(out.dtype())) {  // tiles add up in float32
    factors[wanted] = Array::empty(whole.op, out.shape, widened(out.dtype()), out.device());
    convolve_in_tiles(whole, wanted, factors, true);
    return accumulate(out, factors[wanted], fresh);
  }

  const auto& [window, filters, groups] = static_cast<const ConvolutionShape&>(whole);
  const std::int64_t rows = window.channels * window.taps();
  const auto& [d, h, w] = window.sides;
  const std::array shapes{Dims{window.images, window.channels, window.pixels()},
                          Dims{groups, filters / groups, rows / groups},
                          Dims{window.images, filters, d.out, h.out, w.out}};
  for (std::size_t i = 0; i < 3; ++i) factors[i] = factors[i].as(shapes[i]);

  if ((by_winograd || wanted == Pixels) && fresh) assign(out, Scalar(0));
  if (by_winograd) return winograd::add_factor(whole, wanted, factors);
  const Box all{{{0, window.images}, {0, d.out}, {0, h.out}, {0, w.out}}};
  cut(all, 0, tile_positions(std::max(rows, filters), out.device()), [&](const Box& box) {
    const Tile tile(whole, factors, box);
    if (wanted == Pixels) tile.add_to_pixels();
    if (wanted == Filters) tile.add_to_filters(std::exchange(fresh, false));
    if (wanted == Positions) tile.add_to_positions(fresh);
  });
}

/// The same in one kernel of a library, if it has one.
bool convolved_at_once(const Convolution& whole, Convolution::Factor wanted,
                       std::array<Array, 3> factors, bool fresh) {
  const Array out = factors[wanted];
  const DType dtype = factors[(wanted + 1) % 3].dtype();
  if (out.dtype() == dtype) {
    const auto use = [&](std::size_t i) {
      return i == wanted ? writing(out) : reading(factors[i]);
    };
    bool done = false;
    launch(whole.op, {use(0), use(1), use(2)}, [&](const Launch& k) {
      done = k.backend.images().convolve(k.stream, {whole, wanted, {k[0], k[1], k[2]}, !fresh});
    });
    if (done || fresh) return done;
  }
  factors[wanted] = Array::empty(whole.op, out.shape, dtype, out.device());
  if (!convolved_at_once(whole, wanted, factors, true)) return false;
  accumulate(out, factors[wanted], fresh);
  return true;
}

}  // namespace

void Convolution::compute(Factor wanted, std::array<Array, 3> factors, bool fresh) const {
  const Array out = factors[wanted];
  if (std::any_of(factors.begin(), factors.end(), [](const Array& a) { return a.size() == 0; })) {
    if (fresh) assign(out, Scalar(0));
    return;
  }
  // A sharded factor is gathered once, however many tiles there are.
  const Array first = factors[(wanted + 1) % 3];
  const Array second = factors[(wanted + 2) % 3];
  const Pins held(op, {reading(first), reading(second)});
  for (std::size_t i = 0; i < 3; ++i) {
    if (i != wanted) factors[i] = densified(factors[i], kernel_dtype(factors[i]));
  }
  const bool by_library = backend(out.device()).images().convolves(out.device()) &&
                          convolved_at_once(*this, wanted, factors, fresh);
  if (!by_library) convolve_in_tiles(*this, wanted, std::move(factors), fresh);
}

}  // namespace shardgrad::detail
