#pragma once

#include <algorithm>
#include <array>

#include "shardgrad/kernels/cpu/lane_math.h"

/// Sums whose error does not grow with their length. Short runs of terms are added in their own
/// type, at the speed of its vectors, and the runs' sums in float64.
namespace shardgrad::detail::cpu {

template <class S>
using Wide = std::conditional_t<std::is_integral_v<S>, S, double>;

/// The sums of the `N` values of `terms(at)` over one run.
template <class S, std::size_t N, class Terms>
[[gnu::always_inline]] inline std::array<Wide<S>, N> run_sums(std::int64_t first,
                                                              std::int64_t length, Terms terms) {
  std::array<Lanes<S>, N> lanes{};
  sweep<S>(length, [&](auto at) {
    at.index += first;
    const std::array<Lanes<S>, N> values = terms(at);
    for (std::size_t i = 0; i < N; ++i) lanes[i] += at.within(values[i]);
  });
  std::array<Wide<S>, N> sums;
  for (std::size_t i = 0; i < N; ++i) sums[i] = total(lanes[i]);
  return sums;
}

/// The same along a whole row. Every step is taken once, in order.
template <class S, std::size_t N, class Terms>
[[gnu::always_inline]] inline std::array<Wide<S>, N> row_sums(std::int64_t width, Terms terms) {
  constexpr std::int64_t run = 256;
  if (width <= run) return run_sums<S, N>(0, width, terms);
  std::array<Wide<S>, N> sums{};
  for (std::int64_t first = 0; first < width; first += run) {
    const auto more = run_sums<S, N>(first, std::min(run, width - first), terms);
    for (std::size_t i = 0; i < N; ++i) sums[i] += more[i];
  }
  return sums;
}

template <class S, class Term>
[[gnu::always_inline]] inline Wide<S> row_sum(std::int64_t width, Term term) {
  return row_sums<S, 1>(width, [term](auto at) { return std::array{term(at)}; })[0];
}

/// The sums of a strip of columns, to which rows are added one by one.
template <class S>
class ColumnSums {
 public:
  static constexpr std::int64_t kMostColumns = 1024;

  explicit ColumnSums(std::int64_t columns) : columns_(columns) {
    std::fill_n(sums_.begin(), columns, 0);
    std::fill_n(run_.begin(), columns, 0);
  }

  template <class Term>
  [[gnu::always_inline]] void add_row(Term term) {
    sweep<S>(columns_, [=, run = run_.data()](auto at) { at.store(run, at.load(run) + term(at)); });
    if (++rows_ % kRowsInRun != 0) return;
    for (std::int64_t i = 0; i < columns_; ++i) sums_[i] += run_[i];
    std::fill_n(run_.begin(), columns_, 0);
  }

  Wide<S> operator[](std::int64_t column) const { return sums_[column] + run_[column]; }

 private:
  static constexpr std::int64_t kRowsInRun = 32;

  std::int64_t columns_;
  std::int64_t rows_ = 0;
  alignas(64) std::array<Wide<S>, kMostColumns> sums_;
  alignas(64) std::array<S, kMostColumns> run_;
};

}  // namespace shardgrad::detail::cpu
