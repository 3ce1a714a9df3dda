#pragma once

#include "shardgrad/kernels/interface/rows.h"
#include "shardgrad/kernels/portable/computed.h"
#include "shardgrad/kernels/portable/math.h"

/// A row kernel is an overload of `run_row<T>(kernel, row)`, for elements of type T. The back end's
/// `row` has:
///
///     index, width
///     each(step)        calls step(at) for each vector of the row's elements
///     sums(terms)       the sums over the row of each vector in the array terms(at)
///     leads()           true on just one of the threads that share the row
///
/// An `at` has `load(data)` and `store(data, vector)`, for the pointer to a row's start, and
/// `is(position)`, which is 1 in that place of the row and 0 elsewhere. Vectors have the four
/// operators, and those `math::` functions that the back end has declared by then.
namespace shardgrad::detail {

/// An operand's elements from `first` on, or null if it is absent.
template <class T>
SHARDGRAD_PORTABLE T* elements_of(Span span, std::int64_t first) {
  return span.data != nullptr ? span.as<T>() + first : nullptr;
}

/// The elements of a `Total` from `first` on.
template <class T>
class TotalFrom {
 public:
  SHARDGRAD_PORTABLE TotalFrom(Total total, std::int64_t first)
      : before_(elements_of<T>(total.before, first)), after_(elements_of<T>(total.after, first)) {}

  SHARDGRAD_PORTABLE bool wanted() const { return after_ != nullptr; }

  template <class At, class V>
  SHARDGRAD_PORTABLE void add(At at, V term) const {
    at.store(after_, before_ != nullptr ? at.load(before_) + term : term);
  }

  /// Adds to the first element alone, if it is wanted.
  SHARDGRAD_PORTABLE void add_one(T term) const {
    if (wanted()) *after_ = before_ != nullptr ? *before_ + term : term;
  }

 private:
  const T* before_;
  T* after_;
};

/// The sum of the vectors `term(at)` over a row.
template <class S, class Row, class Term>
SHARDGRAD_PORTABLE S sum_over(Row row, Term term) {
  return S(row.sums([=](auto at) { return std::array{term(at)}; })[0]);
}

}  // namespace shardgrad::detail
