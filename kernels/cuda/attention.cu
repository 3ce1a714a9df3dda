// Attention as batched products and a softmax, for a block of queries at a time. A block's scores
// live only while it is worked on, and leave out the keys that lie beyond the sight of them all.

#include "shardgrad/kernels/cuda/block.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// The products q·k of a block, with a row for each head and query.
template <class S>
struct Scores {
  AttentionCall call;
  AttentionBlock block;
  const S* products;

  __device__ std::int64_t head(std::int64_t row) const { return row / block.queries.size(); }
  __device__ std::int64_t query(std::int64_t row) const {
    return block.queries.begin + row % block.queries.size();
  }

  __device__ S with_mask(S score, std::int64_t at) const {
    const Span& mask = call.mask.span;
    if (mask.data == nullptr) return score;
    switch (mask.dtype) {
      case DType::Bool:
        return masked(score, mask.as<bool>()[at]);
      case DType::Int64:
        break;  // the op refuses it
      case DType::BFloat16:
        return masked(score, mask.as<BFloat16>()[at]);
      case DType::Float32:
        return masked(score, mask.as<float>()[at]);
      case DType::Float64:
        return masked(score, mask.as<double>()[at]);
    }
    return std::numeric_limits<S>::quiet_NaN();
  }

  /// The function from a column to its probability. All threads of the row make the call.
  __device__ auto softmax(std::int64_t row) const {
    const Range seen = call.seen_by(query(row), block.keys);
    const std::int64_t mask_row =
        call.mask.offset(head(row) / call.heads, head(row) % call.heads, query(row));
    const auto score = [this, row, seen, mask_row](std::int64_t i) {
      const std::int64_t key = block.keys.begin + i;
      if (key < seen.begin || key >= seen.end) return -std::numeric_limits<S>::infinity();
      return with_mask(products[row * block.keys.size() + i] * S(call.scale),
                       mask_row + key * call.mask.column_stride);
    };
    const Normalizer<S> all = normalizer_of(block.keys.size(), score);
    const S factor = 1 / all.sum;
    return [=](std::int64_t i) { return math::exp(score(i) - all.shift) * factor; };
  }

  __device__ S dropout_factor(std::int64_t row, std::int64_t i) const {
    S factor = 1;
    const std::int64_t at = call.first_weight(head(row), query(row)) + block.keys.begin + i;
    if (call.drops()) cook_run(call.dropout, at, 1, &factor);
    return factor;
  }
};

template <class T>
struct Weigh {
  Scores<Wide<T>> scores;
  T* weights;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t keys = scores.block.keys.size();
    const auto p = scores.softmax(row);
    for_row(keys, [&](std::int64_t i) {
      weights[row * keys + i] = convert<T>(p(i) * scores.dropout_factor(row, i));
    });
  }
};

/// With p the probabilities and m the dropout factors, weights = p m and x = m dweights:
/// dscores = scale p (x − Σ p x).
template <class T>
struct WeighBackward {
  using S = Wide<T>;
  Scores<S> scores;
  S* dweights;
  T* weights;
  T* dscores;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t keys = scores.block.keys.size();
    S* x = dweights + row * keys;
    const auto p = scores.softmax(row);
    const S sum = sum_row(keys, [&](std::int64_t i) {
      const S probability = p(i);
      const S factor = scores.dropout_factor(row, i);
      weights[row * keys + i] = convert<T>(probability * factor);
      x[i] = probability == 0 ? 0 : x[i] * factor;
      return probability * x[i];
    });
    for_row(keys, [&](std::int64_t i) {
      dscores[row * keys + i] = convert<T>(S(scores.call.scale) * p(i) * (x[i] - sum));
    });
  }
};

template <class S>
struct DropoutFactors {
  AttentionShape shape;
  AttentionBlock block;
  S* out;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row = i / block.keys.size();
    const std::int64_t first = shape.first_weight(block.heads.begin + row / block.queries.size(),
                                                  block.queries.begin + row % block.queries.size());
    cook_run(shape.dropout, first + block.keys.begin + i % block.keys.size(), 1, out + i);
  }
};

/// Some rows of each head, or their transpose.
struct HeadMatrices {
  Heads heads;
  Range rows;
  bool by_key = false;  ///< Whether a group of query heads shares each.
  bool transposed = false;

  HeadMatrices t() const { return {heads, rows, by_key, !transposed}; }
};

/// The products of one block of queries, for every head.
struct BlockProducts {
  Backend& backend;
  Stream stream;
  const AttentionCall& call;
  AttentionBlock block;

  Rows rows() const { return {block.heads.size() * block.queries.size(), block.keys.size()}; }
  HeadMatrices by_query(const Heads& x) const { return {x, block.queries}; }
  HeadMatrices by_key(const Heads& x) const { return {x, block.keys, true}; }

  template <class T>
  HeadMatrices by_pair(const Scratch<T>& memory, DType dtype) const {
    const std::int64_t keys = block.keys.size();
    const std::int64_t head = block.queries.size() * keys;
    return {
        {{reinterpret_cast<std::byte*>(memory.data()), dtype}, keys, call.heads * head, head, keys},
        {0, block.queries.size()}};
  }

  /// c = a b, or if c is by key c += a b. Nothing if it is absent. cuBLAS takes one batch stride,
  /// so unless the batch and the key heads merge into one, the fewer of them are a loop.
  void operator()(const HeadMatrices& a, const HeadMatrices& b, const HeadMatrices& c) const {
    if (!c.heads) return;
    const std::int64_t key_heads = call.heads / call.group;
    const auto head_stride = [&](const HeadMatrices& x) {
      return x.heads.head_stride * (x.by_key ? 1 : call.group);
    };
    const auto merges = [&](const HeadMatrices& x) {
      return x.heads.batch_stride == key_heads * head_stride(x);
    };
    const bool merged = merges(a) && merges(b) && merges(c);
    const bool over_batch = merged || call.batch <= key_heads;
    const std::int64_t calls = merged ? 1 : std::min(call.batch, key_heads);

    MatmulCall product;
    product.batch = call.batch * key_heads / calls;
    product.m = c.rows.size();
    product.n = c.heads.width;
    product.k = a.transposed ? a.rows.size() : a.heads.width;
    product.accumulate = c.by_key;
    for (std::int64_t i = 0; i < calls * call.group; ++i) {
      const auto slice = [&](const HeadMatrices& whole) {
        const Heads& x = whole.heads;
        const std::int64_t member = whole.by_key ? 0 : i % call.group;
        const std::int64_t first =
            x.offset(0, member, whole.rows.begin) +
            i / call.group * (over_batch ? x.batch_stride : head_stride(whole));
        return Matrices{
            {x.span.data + first * std::int64_t(element_size(x.span.dtype)), x.span.dtype},
            whole.rows.size() == 1 ? x.width : x.row_stride,
            over_batch ? head_stride(whole) : x.batch_stride,
            whole.transposed};
      };
      product.a = slice(a);
      product.b = slice(b);
      product.c = slice(c);
      backend.matmul(stream, product);
    }
  }
};

/// A block has four times as many queries as a head is wide, so its scores are at most four times
/// the size that the keys would have with a head for each query head.
std::int64_t block_queries(const AttentionCall& call) {
  return std::min(call.queries, std::max<std::int64_t>(64, 4 * call.q.width));
}

/// The most scores that a block has.
std::int64_t block_pairs(const AttentionCall& call) {
  const std::int64_t queries = block_queries(call);
  return call.batch * call.heads * queries *
         std::min(call.keys, queries + call.behind + call.ahead);
}

template <class F>
void each_block(Backend& backend, Stream stream, const AttentionCall& call, F work) {
  for (std::int64_t first = 0; first < call.queries; first += block_queries(call)) {
    const Range queries{first, std::min(first + block_queries(call), call.queries)};
    work(BlockProducts{
        backend, stream, call, {{0, call.batch * call.heads}, queries, call.seen_by(queries)}});
  }
}

}  // namespace

void CudaBackend::attention(Stream stream, const AttentionCall& call, const Heads& out) {
  const DType dtype = call.q.span.dtype;
  with_floating(dtype, [&]<class T>(T) {
    const Scratch<Wide<T>> scores(stream, block_pairs(call));
    const Scratch<T> weights(stream, block_pairs(call));
    each_block(*this, stream, call, [&](const BlockProducts& multiply) {
      multiply(multiply.by_query(call.q), multiply.by_key(call.k).t(),
               multiply.by_pair(scores, widened(dtype)));
      launch_rows(stream, multiply.rows(),
                  Weigh<T>{{call, multiply.block, scores.data()}, weights.data()});
      multiply(multiply.by_pair(weights, dtype), multiply.by_key(call.v), multiply.by_query(out));
    });
  });
}

void CudaBackend::attention_backward(Stream stream, const AttentionCall& call, const Heads& g,
                                     const HeadGradients& out) {
  const DType dtype = call.q.span.dtype;
  with_floating(dtype, [&]<class T>(T) {
    const Scratch<Wide<T>> scores(stream, block_pairs(call));
    const Scratch<Wide<T>> dweights(stream, block_pairs(call));
    const Scratch<T> weights(stream, block_pairs(call));
    const Scratch<T> dscores(stream, block_pairs(call));
    each_block(*this, stream, call, [&](const BlockProducts& multiply) {
      const HeadMatrices q = multiply.by_query(call.q);
      const HeadMatrices k = multiply.by_key(call.k);
      multiply(q, k.t(), multiply.by_pair(scores, widened(dtype)));
      multiply(multiply.by_query(g), multiply.by_key(call.v).t(),
               multiply.by_pair(dweights, widened(dtype)));
      launch_rows(stream, multiply.rows(),
                  WeighBackward<T>{{call, multiply.block, scores.data()},
                                   dweights.data(),
                                   weights.data(),
                                   dscores.data()});
      multiply(multiply.by_pair(dscores, dtype), k, multiply.by_query(out.q));
      multiply(multiply.by_pair(dscores, dtype).t(), q, multiply.by_key(out.k));
      multiply(multiply.by_pair(weights, dtype).t(), multiply.by_query(g), multiply.by_key(out.v));
    });
  });
}

void CudaBackend::attention_dropout(Stream stream, const AttentionShape& shape,
                                    const AttentionBlock& block, Span out) {
  with_real(out.dtype, [&]<class S>(S) {
    launch(stream, block.heads.size() * block.queries.size() * block.keys.size(),
           DropoutFactors<S>{shape, block, out.as<S>()});
  });
}

}  // namespace shardgrad::detail::cuda
