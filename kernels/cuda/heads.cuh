#pragma once

#include "shardgrad/kernels/cuda/packs.cuh"
#include "shardgrad/kernels/interface/attention.h"

/// Copies of attention's operands in which all heads are one stride apart, as cuBLAS needs for a
/// batch of products. Rows come in blocks, and each block is a dense [batch × heads, rows, width].
namespace shardgrad::detail::cuda {

/// Adds `values` to the pack of a total that starts at element `at`.
template <class T>
__device__ __forceinline__ void store_total(const HeadTotal& total, std::int64_t at,
                                            std::int64_t left,
                                            std::array<Computed<T>, kLanes<T>> values) {
  constexpr int N = kLanes<T>;
  if (total.before.data != nullptr) {
    const auto before = load_pack<N>(total.before.as<T>() + at, left);
    values = each_lane<N>([&](int lane) { return before[lane] + values[lane]; });
  }
  store_pack<N>(total.span.as<T>() + at, left, [&](int lane) { return values[lane]; });
}

/// Heads of `T`, and where their copy of `Kept` is. With no copy there is nothing to do.
template <class T, class Kept = T>
struct Regrouping {
  static constexpr int N = kLanes<T>;
  HeadTotal strided;
  Kept* copy = nullptr;
  std::int64_t batch = 0, heads = 0, rows = 0, block_rows = 0;

  __host__ __device__ std::int64_t packs() const {
    return copy != nullptr ? batch * heads * rows * divide_up(strided.width, N) : 0;
  }

  /// What it moves between the two, of which `before` is a part.
  std::int64_t bytes() const {
    return bytes_of(N * packs(), {strided.span, strided.before}) + bytes_of<Kept>(N * packs());
  }

  /// Calls `body(at, copied, left)` with the two places of a pack, if there is such a pack.
  template <class Body>
  __device__ void visit(std::int64_t pack, Body body) const {
    if (pack >= packs()) return;
    const std::int64_t width = strided.width;
    const std::int64_t column = pack % divide_up(width, N) * N;
    const std::int64_t row = pack / divide_up(width, N) % rows;
    const std::int64_t head = pack / divide_up(width, N) / rows;
    const std::int64_t first = row / block_rows * block_rows;
    const std::int64_t copied_row =
        first * batch * heads + head * std::min(block_rows, rows - first) + row - first;
    body(strided.offset(head / heads, head % heads, row) + column,
         copy + copied_row * width + column, width - column);
  }

  __device__ void copy_in(std::int64_t pack) const {
    visit(pack, [&](std::int64_t at, Kept* copied, std::int64_t left) {
      const auto values = load_pack<N>(strided.span.as<T>() + at, left);
      store_pack<N>(copied, left, [&](int lane) { return values[lane]; });
    });
  }
  __device__ void clear(std::int64_t pack) const {
    visit(pack, [](std::int64_t /*at*/, Kept* copied, std::int64_t left) {
      store_pack<N>(copied, left, [](int) { return Computed<T>(0); });
    });
  }
  __device__ void add_back(std::int64_t pack) const {
    visit(pack, [&](std::int64_t at, const Kept* copied, std::int64_t left) {
      store_total<T>(strided, at, left, load_pack<N>(copied, left));
    });
  }
};

/// All of a call's copies, which take one launch before its products and one after.
template <class T>
struct Regroupings {
  std::array<Regrouping<T>, 7> operands;
  std::array<Regrouping<T>, 2> results;
  /// Results that start at 0 and are added to.
  std::array<Regrouping<T, Computed<T>>, 2> sums;
  bool after = false;

  __device__ void operator()(std::int64_t pack) const {
    if (after) {
#pragma unroll 1
      for (const auto& result : results) result.add_back(pack);
#pragma unroll 1
      for (const auto& sum : sums) sum.add_back(pack);
    } else {
#pragma unroll 1
      for (const auto& operand : operands) operand.copy_in(pack);
#pragma unroll 1
      for (const auto& sum : sums) sum.clear(pack);
    }
  }

  /// Runs the products between the two launches.
  template <class Products>
  void around(Stream stream, Products products) {
    std::int64_t most = 0;
    Cost in, back;
    const auto count = [&](const auto& copies, Cost& cost) {
      for (const auto& copy : copies) {
        most = std::max(most, copy.packs());
        cost.bytes += copy.bytes();
      }
    };
    count(operands, in);
    count(results, back);
    count(sums, back);
    for (const auto& sum : sums) in.bytes += bytes_of<Computed<T>>(kLanes<T> * sum.packs());
    launch(stream, most, in, *this);
    products();
    after = true;
    launch(stream, most, back, *this);
  }
};

/// A batch of matrices with their sizes as stored.
struct Sized {
  Matrices matrices;
  std::int64_t rows = 0, columns = 0;

  Sized t() const {
    Sized other = *this;
    other.matrices.transposed = true;
    return other;
  }
};

/// The memory of one copy. A group's query heads lie together, and so make one matrix.
template <class T, class Kept = T>
class Regrouped {
 public:
  static Regrouped queries(Stream stream, const AttentionShape& shape, const HeadTotal& x,
                           std::int64_t block_rows) {
    return {stream, {x, nullptr, shape.batch, shape.heads, shape.queries, block_rows}, true};
  }
  /// An operand needs no copy if its heads are one stride apart already.
  static Regrouped keys(Stream stream, const AttentionShape& shape, const HeadTotal& x,
                        bool is_sum) {
    const std::int64_t heads = shape.heads / shape.group;
    const bool even = shape.batch == 1 || heads == 1 || x.batch_stride == heads * x.head_stride;
    return {stream, {x, nullptr, shape.batch, heads, shape.keys, shape.keys}, is_sum || !even};
  }

  const Regrouping<T, Kept>& regrouping() const { return plan_; }

  Sized of_queries(Range some, std::int64_t group, DType dtype) const {
    const std::int64_t width = plan_.strided.width;
    const std::int64_t rows = group * some.size();
    return {{at(some.begin * plan_.batch * plan_.heads * width, dtype), width, rows * width},
            rows,
            width};
  }

  Sized of_keys(Range some, DType dtype) const {
    const Heads& x = plan_.strided;
    if (plan_.copy != nullptr || !x) {
      return {
          {at(some.begin * x.width, dtype), x.width, plan_.rows * x.width}, some.size(), x.width};
    }
    return {{{x.span.data + some.begin * x.row_stride * sizeof(T), dtype},
             some.size() == 1 ? x.width : x.row_stride,
             plan_.heads == 1 ? x.batch_stride : x.head_stride},
            some.size(),
            x.width};
  }

 private:
  Regrouped(Stream stream, const Regrouping<T, Kept>& plan, bool copies)
      : memory_(stream, copies && plan.strided
                            ? plan.batch * plan.heads * plan.rows * plan.strided.width
                            : 0),
        plan_(plan) {
    plan_.copy = memory_.data();
  }

  Span at(std::int64_t element, DType dtype) const {
    return {plan_.copy != nullptr ? reinterpret_cast<std::byte*>(plan_.copy + element) : nullptr,
            dtype};
  }

  Scratch<Kept> memory_;
  Regrouping<T, Kept> plan_;
};

}  // namespace shardgrad::detail::cuda
