#pragma once

#include "shardgrad/kernels/cuda/packs.cuh"
#include "shardgrad/kernels/interface/attention.h"

/// Copies of attention's operands in which all heads are one stride apart, as cuBLAS needs for a
/// batch of products. Rows come in blocks, and each block is a dense [batch × heads, rows, width].
namespace shardgrad::detail::cuda {

/// Heads of `T`, and where their copy of `Kept` is. With no copy there is nothing to do.
template <class T, class Kept = T>
struct Regrouping {
  static constexpr int N = kLanes<T>;
  Heads strided;
  Kept* copy = nullptr;
  std::int64_t batch = 0, heads = 0, rows = 0, block_rows = 0;

  __host__ __device__ std::int64_t packs() const {
    return copy != nullptr ? batch * heads * rows * divide_up(strided.width, N) : 0;
  }

  /// Calls `body(strided, copied, left)` with the two places of a pack, if there is such a pack.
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
    body(strided.span.as<T>() + strided.offset(head / heads, head % heads, row) + column,
         copy + copied_row * width + column, width - column);
  }
};

template <int N, class From, class To>
__device__ void move_pack(const From* from, To* to, std::int64_t left) {
  const auto values = load_pack<N>(from, left);
  store_pack<N>(to, left, [&](int lane) { return values[lane]; });
}

/// All of a call's copies, which take one launch before its products and one after.
template <class T>
struct Regroupings {
  static constexpr int N = kLanes<T>;
  std::array<Regrouping<T>, 4> operands;
  Regrouping<T> result;
  /// Results that start at 0 and are added to.
  std::array<Regrouping<T, Wide<T>>, 2> sums;
  bool after = false;

  __device__ void operator()(std::int64_t pack) const {
    if (after) {
      const auto back = [](T* strided, const auto* copied, std::int64_t left) {
        move_pack<N>(copied, strided, left);
      };
      result.visit(pack, back);
      for (const auto& sum : sums) sum.visit(pack, back);
      return;
    }
    for (const auto& operand : operands) {
      operand.visit(pack, [](const T* strided, T* copied, std::int64_t left) {
        move_pack<N>(strided, copied, left);
      });
    }
    for (const auto& sum : sums) {
      sum.visit(pack, [](const T* /*strided*/, Wide<T>* copied, std::int64_t left) {
        store_pack<N>(copied, left, [](int) { return Wide<T>(0); });
      });
    }
  }

  /// Runs the products between the two launches.
  template <class Products>
  void around(Stream stream, Products products) {
    constexpr std::int64_t kPackBytes = bytes_of<T>(N);
    std::int64_t most = result.packs();
    Cost before, back{2 * kPackBytes * result.packs()};
    for (const auto& operand : operands) {
      most = std::max(most, operand.packs());
      before.bytes += 2 * kPackBytes * operand.packs();
    }
    for (const auto& sum : sums) {
      most = std::max(most, sum.packs());
      before.bytes += bytes_of<Wide<T>>(N * sum.packs());
      back.bytes += bytes_of<Wide<T>>(N * sum.packs()) + kPackBytes * sum.packs();
    }
    launch(stream, most, before, *this);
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
  static Regrouped queries(Stream stream, const AttentionShape& shape, const Heads& x,
                           std::int64_t block_rows) {
    return {stream, {x, nullptr, shape.batch, shape.heads, shape.queries, block_rows}, true};
  }
  /// An operand needs no copy if its heads are one stride apart already.
  static Regrouped keys(Stream stream, const AttentionShape& shape, const Heads& x, bool is_sum) {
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
