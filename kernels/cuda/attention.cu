// Attention as batched products and a softmax. The scores live only during a call: backward
// computes them again, so a graph keeps one number a query rather than one a pair.

#include "shardgrad/kernels/cuda/block.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// What the kernels share: each row of scores belongs to a query, which sees some of the keys.
template <class S>
struct ScoreRows {
  std::int64_t queries, keys;
  bool causal;
  S scale;

  explicit ScoreRows(const AttentionCall& call)
      : queries(call.queries), keys(call.keys), causal(call.causal), scale(S(call.scale)) {}

  __device__ std::int64_t seen(std::int64_t row) const {
    return causal ? std::min(keys, row % queries + 1) : keys;
  }
};

template <class T>
struct Weigh {
  using S = Wide<T>;
  ScoreRows<S> rows;
  const S* scores;
  T* weights;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t first = row * rows.keys;
    const std::int64_t seen = rows.seen(row);
    const auto score = [&](std::int64_t i) { return scores[first + i] * rows.scale; };
    const Exponentials<S> all = sum_exponentials(seen, score);
    const S factor = 1 / all.sum;
    for_row(rows.keys, [&](std::int64_t i) {
      weights[first + i] = convert<T>(i < seen ? math::exp(score(i) - all.shift) * factor : 0);
    });
  }
};

/// With p the weights: dscores = scale p (dp − Σ p dp).
template <class T>
struct WeighBackward {
  using S = Wide<T>;
  ScoreRows<S> rows;
  const S* scores;
  const S* dweights;
  T* weights;
  T* dscores;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t first = row * rows.keys;
    const std::int64_t seen = rows.seen(row);
    const auto score = [&](std::int64_t i) { return scores[first + i] * rows.scale; };
    const Exponentials<S> all = sum_exponentials(seen, score);
    const S factor = 1 / all.sum;
    const auto p = [&](std::int64_t i) { return math::exp(score(i) - all.shift) * factor; };
    const S sum = sum_row(seen, [&](std::int64_t i) { return p(i) * dweights[first + i]; });
    for_row(rows.keys, [&](std::int64_t i) {
      const S weight = i < seen ? p(i) : 0;
      const S slope = i < seen ? rows.scale * weight * (dweights[first + i] - sum) : 0;
      weights[first + i] = convert<T>(weight);
      dscores[first + i] = convert<T>(slope);
    });
  }
};

/// A [queries, keys] matrix for each head.
template <class T>
class Square {
 public:
  Square(Stream stream, const AttentionCall& call, DType dtype)
      : memory_(stream, call.batch * call.heads * call.queries * call.keys),
        heads_{{reinterpret_cast<std::byte*>(memory_.data()), dtype},
               call.heads * call.queries * call.keys,
               call.queries * call.keys,
               call.keys} {}

  T* data() const { return memory_.data(); }
  const Heads& heads() const { return heads_; }

 private:
  Scratch<T> memory_;
  Heads heads_;
};

/// A factor of a product: each head's matrix of `rows` × `columns`, or its transpose.
struct Factor {
  Heads heads;
  std::int64_t rows, columns;
  bool transposed = false;

  Factor t() const { return {heads, rows, columns, !transposed}; }
};

/// c = a b for each head. cuBLAS takes one batch stride, so unless the batch and the heads merge
/// into one, the fewer of them are a loop.
void multiply_heads(Backend& backend, Stream stream, const AttentionCall& call, const Factor& a,
                    const Factor& b, const Heads& c) {
  if (c.span.data == nullptr) return;
  const auto merges = [&](const Heads& x) { return x.batch_stride == call.heads * x.head_stride; };
  const bool merged = merges(a.heads) && merges(b.heads) && merges(c);
  const bool over_batch = merged || call.batch <= call.heads;
  const std::int64_t calls = merged ? 1 : std::min(call.batch, call.heads);

  MatmulCall product;
  product.batch = call.batch * call.heads / calls;
  product.m = a.transposed ? a.columns : a.rows;
  product.k = a.transposed ? a.rows : a.columns;
  product.n = b.transposed ? b.rows : b.columns;
  for (std::int64_t i = 0; i < calls; ++i) {
    const auto slice = [&](const Factor& factor) {
      const Heads& x = factor.heads;
      const std::int64_t first = i * (over_batch ? x.batch_stride : x.head_stride);
      return Matrices{
          {x.span.data + first * std::int64_t(element_size(x.span.dtype)), x.span.dtype},
          factor.rows == 1 ? factor.columns : x.row_stride,
          over_batch ? x.head_stride : x.batch_stride,
          factor.transposed};
    };
    product.a = slice(a);
    product.b = slice(b);
    product.c = slice({c, product.m, product.n});
    backend.matmul(stream, product);
  }
}

Rows score_rows(const AttentionCall& call) {
  return {call.batch * call.heads * call.queries, call.keys};
}

}  // namespace

void CudaBackend::attention(Stream stream, const AttentionCall& call) {
  const DType dtype = call.q.span.dtype;
  const Factor q{call.q, call.queries, call.width};
  const Factor k{call.k, call.keys, call.width};
  const Factor v{call.v, call.keys, call.width};
  with_floating(dtype, [&]<class T>(T) {
    using S = Wide<T>;
    const Square<S> scores(stream, call, widened(dtype));
    const Square<T> weights(stream, call, dtype);
    multiply_heads(*this, stream, call, q, k.t(), scores.heads());
    launch_rows(stream, score_rows(call),
                Weigh<T>{ScoreRows<S>(call), scores.data(), weights.data()});
    multiply_heads(*this, stream, call, {weights.heads(), call.queries, call.keys}, v, call.out);
  });
}

void CudaBackend::attention_backward(Stream stream, const AttentionCall& call, const Heads& g,
                                     const Heads& dq, const Heads& dk, const Heads& dv) {
  const DType dtype = call.q.span.dtype;
  const Factor q{call.q, call.queries, call.width};
  const Factor k{call.k, call.keys, call.width};
  const Factor v{call.v, call.keys, call.width};
  const Factor dout{g, call.queries, call.width};
  with_floating(dtype, [&]<class T>(T) {
    using S = Wide<T>;
    const Square<S> scores(stream, call, widened(dtype));
    const Square<S> dweights(stream, call, widened(dtype));
    const Square<T> weights(stream, call, dtype);
    const Square<T> dscores(stream, call, dtype);
    multiply_heads(*this, stream, call, q, k.t(), scores.heads());
    multiply_heads(*this, stream, call, dout, v.t(), dweights.heads());
    launch_rows(stream, score_rows(call),
                WeighBackward<T>{ScoreRows<S>(call), scores.data(), dweights.data(), weights.data(),
                                 dscores.data()});
    const Factor p{weights.heads(), call.queries, call.keys};
    const Factor ds{dscores.heads(), call.queries, call.keys};
    multiply_heads(*this, stream, call, ds, k, dq);
    multiply_heads(*this, stream, call, ds.t(), q, dk);
    multiply_heads(*this, stream, call, p.t(), dout, dv);
  });
}

}  // namespace shardgrad::detail::cuda
