// Attention as batched products and a softmax. The scores live only during a call: backward
// computes them again, so a graph keeps one number a query rather than one a pair.

#include <functional>

#include "shardgrad/kernels/cuda/block.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// The products q·k. Each row belongs to a query, which sees the first keys or all of them.
template <class S>
struct Scores {
  std::int64_t queries, keys;
  bool causal;
  S scale;
  const S* products;

  Scores(const AttentionCall& call, const S* data)
      : queries(call.queries),
        keys(call.keys),
        causal(call.causal),
        scale(S(call.scale)),
        products(data) {}

  __device__ std::int64_t seen(std::int64_t row) const {
    return causal ? std::min(keys, row % queries + 1) : keys;
  }

  /// The function from a key that the row sees to its weight. The whole block makes the call.
  __device__ auto softmax(std::int64_t row) const {
    const auto score = [this, row](std::int64_t i) { return products[row * keys + i] * scale; };
    const Normalizer<S> all = normalizer_of(seen(row), score);
    const S factor = 1 / all.sum;
    return [=](std::int64_t i) { return math::exp(score(i) - all.shift) * factor; };
  }
};

template <class T>
struct Weigh {
  Scores<Wide<T>> scores;
  T* weights;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t seen = scores.seen(row);
    const auto p = scores.softmax(row);
    for_row(scores.keys, [&](std::int64_t i) {
      weights[row * scores.keys + i] = convert<T>(i < seen ? p(i) : 0);
    });
  }
};

/// With p the weights: dscores = scale p (dp − Σ p dp).
template <class T>
struct WeighBackward {
  using S = Wide<T>;
  Scores<S> scores;
  const S* dweights;
  T* weights;
  T* dscores;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t first = row * scores.keys;
    const std::int64_t seen = scores.seen(row);
    const auto p = scores.softmax(row);
    const S sum = sum_row(seen, [&](std::int64_t i) { return p(i) * dweights[first + i]; });
    for_row(scores.keys, [&](std::int64_t i) {
      const S weight = i < seen ? p(i) : 0;
      const S slope = i < seen ? scores.scale * weight * (dweights[first + i] - sum) : 0;
      weights[first + i] = convert<T>(weight);
      dscores[first + i] = convert<T>(slope);
    });
  }
};

/// Each head's matrix of `rows` × `columns`, or its transpose.
struct HeadMatrices {
  Heads heads;
  std::int64_t rows, columns;
  bool transposed = false;

  HeadMatrices t() const { return {heads, rows, columns, !transposed}; }
};

HeadMatrices by_query(const AttentionCall& call, const Heads& x) {
  return {x, call.queries, call.width};
}

HeadMatrices by_key(const AttentionCall& call, const Heads& x) {
  return {x, call.keys, call.width};
}

/// Scratch for a [queries, keys] matrix a head.
template <class T>
class ByPair {
 public:
  ByPair(Stream stream, const AttentionCall& call, DType dtype)
      : memory_(stream, call.batch * call.heads * call.queries * call.keys),
        matrices_{{{reinterpret_cast<std::byte*>(memory_.data()), dtype},
                   call.heads * call.queries * call.keys,
                   call.queries * call.keys,
                   call.keys},
                  call.queries,
                  call.keys} {}

  T* data() const { return memory_.data(); }
  const HeadMatrices& matrices() const { return matrices_; }

 private:
  Scratch<T> memory_;
  HeadMatrices matrices_;
};

/// c = a b for each head. cuBLAS takes one batch stride, so unless the batch and the heads merge
/// into one, the fewer of them are a loop.
void multiply_heads(Backend& backend, Stream stream, const AttentionCall& call,
                    const HeadMatrices& a, const HeadMatrices& b, const HeadMatrices& c) {
  const auto merges = [&](const Heads& x) { return x.batch_stride == call.heads * x.head_stride; };
  const bool merged = merges(a.heads) && merges(b.heads) && merges(c.heads);
  const bool over_batch = merged || call.batch <= call.heads;
  const std::int64_t calls = merged ? 1 : std::min(call.batch, call.heads);

  MatmulCall product;
  product.batch = call.batch * call.heads / calls;
  product.m = c.rows;
  product.n = c.columns;
  product.k = a.transposed ? a.rows : a.columns;
  for (std::int64_t i = 0; i < calls; ++i) {
    const auto slice = [&](const HeadMatrices& whole) {
      const Heads& x = whole.heads;
      const std::int64_t first = i * (over_batch ? x.batch_stride : x.head_stride);
      return Matrices{
          {x.span.data + first * std::int64_t(element_size(x.span.dtype)), x.span.dtype},
          whole.rows == 1 ? whole.columns : x.row_stride,
          over_batch ? x.head_stride : x.batch_stride,
          whole.transposed};
    };
    product.a = slice(a);
    product.b = slice(b);
    product.c = slice(c);
    backend.matmul(stream, product);
  }
}

Rows score_rows(const AttentionCall& call) {
  return {call.batch * call.heads * call.queries, call.keys};
}

}  // namespace

void CudaBackend::attention(Stream stream, const AttentionCall& call) {
  const auto multiply = std::bind_front(multiply_heads, std::ref(*this), stream, call);
  const DType dtype = call.q.span.dtype;
  with_floating(dtype, [&]<class T>(T) {
    const ByPair<Wide<T>> scores(stream, call, widened(dtype));
    const ByPair<T> weights(stream, call, dtype);
    multiply(by_query(call, call.q), by_key(call, call.k).t(), scores.matrices());
    launch_rows(stream, score_rows(call), Weigh<T>{{call, scores.data()}, weights.data()});
    multiply(weights.matrices(), by_key(call, call.v), by_query(call, call.out));
  });
}

void CudaBackend::attention_backward(Stream stream, const AttentionCall& call, const Heads& g,
                                     const Heads& dq, const Heads& dk, const Heads& dv) {
  const auto multiply = std::bind_front(multiply_heads, std::ref(*this), stream, call);
  const DType dtype = call.q.span.dtype;
  with_floating(dtype, [&]<class T>(T) {
    const ByPair<Wide<T>> scores(stream, call, widened(dtype));
    const ByPair<Wide<T>> dweights(stream, call, widened(dtype));
    const ByPair<T> weights(stream, call, dtype);
    const ByPair<T> dscores(stream, call, dtype);
    multiply(by_query(call, call.q), by_key(call, call.k).t(), scores.matrices());
    multiply(by_query(call, g), by_key(call, call.v).t(), dweights.matrices());
    launch_rows(
        stream, score_rows(call),
        WeighBackward<T>{{call, scores.data()}, dweights.data(), weights.data(), dscores.data()});
    multiply(dscores.matrices(), by_key(call, call.k), by_query(call, dq));
    multiply(dscores.matrices().t(), by_query(call, call.q), by_key(call, dk));
    multiply(weights.matrices().t(), by_query(call, g), by_key(call, dv));
  });
}

}  // namespace shardgrad::detail::cuda
