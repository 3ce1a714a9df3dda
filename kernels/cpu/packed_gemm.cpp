// Matrix products in the manner of Goto and van de Geijn (2008). A block of c stays in registers,
// and a panel of b's columns and a block of a stay in the first two caches.
//
// Unlike a BLAS it often reads a where it lies, widens bfloat16 as it packs, fetches the next
// panel while it multiplies, and never clears c first. Each result is summed in an order that
// depends on k alone.

#include <algorithm>
#include <memory>

#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/kernels/cpu/transpose.h"

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kWidth = kLanes<float>;
// The block of c takes three quarters of the registers.
constexpr std::int64_t kRows = 6;
constexpr std::int64_t kVectors = kWidth == 16 ? 4 : 2;
constexpr std::int64_t kColumns = kVectors * kWidth;
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kMostRows = 528;
constexpr std::int64_t kLine = 64;  ///< The bytes in a line of the cache.

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The size of nearly equal parts of up to `most`, as a multiple of `unit`.
constexpr std::int64_t part_size(std::int64_t length, std::int64_t most, std::int64_t unit) {
  return divide_up(divide_up(length, divide_up(length, most)), unit) * unit;
}

/// The floats between one panel and the next. Its last vector may reach past its last row.
constexpr std::int64_t panel_size(std::int64_t depth, std::int64_t width) {
  return depth * width + kWidth;
}

/// Copies x of [depth, count] to dense panels of `kPanel` columns. What spare columns get is never
/// used.
template <std::int64_t kPanel, class T>
void pack(Matrix<T> x, std::int64_t depth, std::int64_t count, float* panels) {
  const auto each_vector = [=](auto copy) __attribute__((always_inline)) {
    for (std::int64_t first = 0; first < count; first += kPanel) {
      float* panel = panels + first / kPanel * panel_size(depth, kPanel);
      // Backwards, since the last vector of a row may reach into the next row.
      const std::int64_t last = (std::min(kPanel, count - first) - 1) / kWidth * kWidth;
      for (std::int64_t i = last; i >= 0; i -= kWidth) {
        copy(first + i, [to = panel + i](std::int64_t row, Floats value) {
          std::memcpy(to + row * kPanel, &value, sizeof value);
        });
      }
    }
  };
  if (x.transposed) {
    return each_vector([=](std::int64_t column, auto put) {
      const std::int64_t columns = std::min({kPanel, kWidth, count - column});
      each_column(x.data + column * x.leading, x.leading, columns, depth, put);
    });
  }
  constexpr std::int64_t band = 16;  // rows that are read side by side
  for (std::int64_t first = 0; first < depth; first += band) {
    each_vector([=, last = std::min(first + band, depth)](std::int64_t column, auto put) {
      const auto copy = [=](auto at) {
        for (std::int64_t row = first; row < last; ++row) {
          put(row, at.load(x.data + row * x.leading));
        }
      };
      column + kWidth <= count ? copy(At<float, true>{column, kWidth})
                               : copy(At<float, false>{column, count - column});
    });
  }
}

/// Fetches a part of a matrix into the cache, a few lines at a time.
class Prefetch {
 public:
  Prefetch() = default;
  template <class T>
  Prefetch(Matrix<T> x, std::int64_t rows, std::int64_t columns, std::int64_t steps)
      : row_(reinterpret_cast<const char*>(x.data)),
        stride_(x.leading * sizeof(T)),
        bytes_((x.transposed ? rows : columns) * sizeof(T)),
        rows_(x.transposed ? columns : rows),
        lines_(divide_up(rows_ * (divide_up(bytes_, kLine) + 1), steps)) {}

  void step() {
    for (std::int64_t i = 0; i < lines_ && rows_ > 0; ++i) {
      __builtin_prefetch(row_ + std::min(at_, bytes_ - 1), 0, 2);
      const bool ends = at_ >= bytes_;
      at_ = ends ? 0 : at_ + kLine;
      if (ends && --rows_ > 0) row_ += stride_;
    }
  }

 private:
  const char* row_ = nullptr;
  std::int64_t stride_ = 0, bytes_ = 0, rows_ = 0, lines_ = 0, at_ = 0;
};

/// Some rows of a, times one panel of b.
struct Strip {
  std::int64_t rows, columns, depth;
  float alpha;
  Matrix<float> a;
  std::int64_t a_stride;  ///< From one block of `kRows` rows to the next.
  const Floats* panel;
  bool accumulate;
  float* c;
  std::int64_t c_leading;
};

/// The strip's first `kBlockRows` rows. If it has fewer, its last is repeated and not stored.
template <std::int64_t kBlockRows, std::int64_t kUsed, bool kFull>
[[gnu::always_inline]] inline void multiply_block(const Strip& s, std::int64_t rows) {
  const std::int64_t step = s.a.transposed ? s.a.leading : 1;
  std::array<const float*, kBlockRows> a;
#pragma GCC unroll 6
  for (std::int64_t i = 0; i < kBlockRows; ++i) {
    a[i] = s.a.from(std::min(i, rows - 1), 0).data;
    const float* last = s.c + std::min(i, rows - 1) * s.c_leading + s.columns - 1;
#pragma GCC unroll 4
    for (std::int64_t back = 0; back < kUsed * kWidth; back += kLine / sizeof(float)) {
      __builtin_prefetch(last - back, 1);
    }
  }
  std::array<std::array<Floats, kUsed>, kBlockRows> sums{};
#pragma GCC unroll 4
  for (std::int64_t p = 0; p < s.depth; ++p) {
#pragma GCC unroll 6
    for (std::int64_t i = 0; i < kBlockRows; ++i) {
#pragma GCC unroll 4
      for (std::int64_t v = 0; v < kUsed; ++v) {
        sums[i][v] += a[i][p * step] * s.panel[p * kVectors + v];
      }
    }
  }
#pragma GCC unroll 6
  for (std::int64_t i = 0; i < kBlockRows; ++i) {
    if (i >= rows) break;
    float* out = s.c + i * s.c_leading;
    const auto store = [&](auto at, Floats sum) __attribute__((always_inline)) {
      at.store(out, s.alpha * sum + (s.accumulate ? at.load(out) : Floats{}));
    };
    constexpr std::int64_t last = kUsed - 1;
#pragma GCC unroll 4
    for (std::int64_t v = 0; v < last; ++v) store(At<float, true>{v * kWidth, kWidth}, sums[i][v]);
    store(At<float, kFull>{last * kWidth, s.columns - last * kWidth}, sums[i][last]);
  }
}

/// For a strip of `kUsed` vectors, the last of which may not be full.
template <std::int64_t kUsed, bool kFull>
void multiply_strip(Strip s, Prefetch next) {
  for (; s.rows >= kRows; s.a.data += s.a_stride, s.c += kRows * s.c_leading) {
    next.step();
    multiply_block<kRows, kUsed, kFull>(s, kRows);
    s.rows -= kRows;
    if (s.rows == 0) return;
  }
  if (s.rows > 4) return multiply_block<5, kUsed, kFull>(s, 5);
  s.rows > 2 ? multiply_block<4, kUsed, kFull>(s, s.rows)
             : multiply_block<2, kUsed, kFull>(s, s.rows);
}

template <std::int64_t kUsed = kVectors>
void multiply(const Strip& strip, const Prefetch& next) {
  if (strip.columns == kColumns) return multiply_strip<kVectors, true>(strip, next);
  if constexpr (kUsed > 1) {
    if (strip.columns <= (kUsed - 1) * kWidth) return multiply<kUsed - 1>(strip, next);
  }
  multiply_strip<kUsed, false>(strip, next);
}

/// Floats that start at a line of the cache, and are not cleared. A small product would notice an
/// allocation, and a large one needs more than some threads' stacks hold.
class Scratch : Immovable {
 public:
  explicit Scratch(std::size_t count) {
    if (count <= few_.size()) return;
    // An aligned `new` would fragment the heap.
    std::size_t bytes = count * sizeof(float) + kLine;
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    many_ = std::make_unique_for_overwrite<float[]>(bytes / sizeof(float));
    start_ = many_.get();
    std::align(kLine, count * sizeof(float), start_, bytes);
  }
  float* data() { return static_cast<float*>(start_); }

 private:
  alignas(kLine) std::array<float, 8192> few_;
  std::unique_ptr<float[]> many_;  // NOLINT(modernize-avoid-c-arrays)
  void* start_ = few_.data();
};

/// Whether a is better read where it lies.
template <class T>
bool needs_no_packing(Matrix<T> a, std::int64_t n) {
  if (!std::is_same_v<T, float>) return false;
  if (a.transposed) return a.leading <= 128;  // its columns lie close together
  // Its rows are read only a few times, or each read serves four vectors.
  return n <= 128 || kVectors == 4;
}

/// Gives the strip its rows of a, which it packs into `room` unless that is null.
template <class T>
void take_rows(Strip& strip, Matrix<T> a, float* room) {
  if (room != nullptr) {
    pack<kRows>(a.t(), strip.depth, strip.rows, room);
    strip.a = {room, kRows, true};
    strip.a_stride = panel_size(strip.depth, kRows);
  } else if constexpr (std::is_same_v<T, float>) {
    strip.a = a;
    strip.a_stride = a.transposed ? kRows : kRows * a.leading;
  }
}

}  // namespace

template <class T>
void packed_gemm(const Product<T>& x) {
  const std::int64_t most_depth = part_size(x.k, kMostDepth, kWidth);
  const std::int64_t most_rows = part_size(x.m, kMostRows, kRows);
  const bool cached = x.k * x.n <= 1 << 16;
  const bool packs = !needs_no_packing(x.a, x.n);
  const std::int64_t panel_floats = most_depth * kColumns;
  Scratch scratch(panel_floats + (packs ? most_rows / kRows * panel_size(most_depth, kRows) : 0));
  float* panel = scratch.data();
  float* room = packs ? panel + panel_floats : nullptr;
  Strip strip{};
  strip.alpha = x.alpha;
  strip.panel = reinterpret_cast<const Floats*>(panel);
  strip.c_leading = x.c_leading;

  for (std::int64_t row = 0; row < x.m; row += most_rows) {
    strip.rows = std::min(most_rows, x.m - row);
    for (std::int64_t p = 0; p < x.k; p += most_depth) {
      strip.depth = std::min(most_depth, x.k - p);
      strip.accumulate = x.accumulate || p > 0;
      take_rows(strip, x.a.from(row, p), room);
      for (std::int64_t column = 0; column < x.n; column += kColumns) {
        strip.columns = std::min(kColumns, x.n - column);
        strip.c = x.c + row * x.c_leading + column;
        pack<kColumns>(x.b.from(p, column), strip.depth, strip.columns, panel);
        const std::int64_t ahead = std::min(kColumns, x.n - column - kColumns);
        multiply(strip, cached || ahead <= 0 ? Prefetch()
                                             : Prefetch(x.b.from(p, column + kColumns), strip.depth,
                                                        ahead, divide_up(strip.rows, kRows)));
      }
    }
  }
}

template void packed_gemm(const Product<float>&);
template void packed_gemm(const Product<BFloat16>&);

}  // namespace shardgrad::detail::cpu
