// Attention as batched products and a softmax, for a block of queries at a time. A block's scores
// live only while it is worked on, and leave out the keys that lie beyond the sight of them all.

#include "shardgrad/kernels/cuda/attention.h"
#include "shardgrad/kernels/cuda/block.cuh"
#include "shardgrad/kernels/cuda/heads.cuh"

namespace shardgrad::detail::cuda {
namespace {

constexpr int kUnroll = 4;

/// The distance between rows of scores, which cuBLAS wants 16 bytes apart.
__host__ __device__ constexpr std::int64_t pitch_for(std::int64_t keys) {
  return divide_up(keys, 4) * 4;
}

/// The products q·k of a block, with a row for each head and query.
template <class S>
struct Scores {
  AttentionCall call;
  AttentionBlock block;
  S* products;

  __device__ std::int64_t start(std::int64_t row) const {
    return row * pitch_for(block.keys.size());
  }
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
      if (key < seen.begin || key >= seen.end) return kLowest<S>;
      return with_mask(products[start(row) + i] * S(call.scale),
                       mask_row + key * call.mask.column_stride);
    };
    const Normalizer<S> all = normalizer_of<kUnroll>(
        block.keys.size(), [&](std::int64_t i) { return std::array{score(i)}; });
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

/// Overwrites rows with `values(i)`, as `T`, which may be narrower than what they hold. Only the
/// thread that takes i may read element i on the way.
template <class T, std::size_t N, class Values>
__device__ void overwrite(std::array<Wide<T>*, N> rows, std::int64_t width, Values values) {
  for (std::int64_t i = threadIdx.x; i - threadIdx.x < width; i += blockDim.x) {
    std::array<Wide<T>, N> made{};
    if (i < width) made = values(i);
    // A narrow element lands on one that some other thread has to read first.
    if constexpr (sizeof(T) < sizeof(Wide<T>)) __syncthreads();
    for (std::size_t k = 0; k < N && i < width; ++k) {
      reinterpret_cast<T*>(rows[k])[i] = convert<T>(made[k]);
    }
  }
}

/// Turns the scores into weights.
template <class T>
struct Weigh {
  Scores<Wide<T>> scores;

  __device__ void operator()(std::int64_t row) const {
    const auto p = scores.softmax(row);
    overwrite<T>(std::array{scores.products + scores.start(row)}, scores.block.keys.size(),
                 [&](std::int64_t i) { return std::array{p(i) * scores.dropout_factor(row, i)}; });
  }
};

/// The same, and turns the weights' gradient into that of the scores. With p the probabilities and
/// m the dropout factors, weights = p m and x = m dweights: dscores = scale p (x − Σ p x).
template <class T>
struct WeighBackward {
  using S = Wide<T>;
  Scores<S> scores;
  S* dweights;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t keys = scores.block.keys.size();
    S* x = dweights + scores.start(row);
    const auto p = scores.softmax(row);
    const S sum = sum_row<kUnroll>(keys, [&](std::int64_t i) {
      const S probability = p(i);
      x[i] = probability == 0 ? 0 : x[i] * scores.dropout_factor(row, i);
      return probability * x[i];
    });
    overwrite<T>(std::array{scores.products + scores.start(row), x}, keys, [&](std::int64_t i) {
      const S probability = p(i);
      return std::array{probability * scores.dropout_factor(row, i),
                        S(scores.call.scale) * probability * (x[i] - sum)};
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

/// The products of one block of queries, with a matrix for each key head.
struct BlockProducts {
  Stream stream;
  const AttentionCall& call;
  AttentionBlock block;

  DType dtype() const { return call.q.span.dtype; }
  Rows rows() const { return {block.heads.size() * block.queries.size(), block.keys.size()}; }

  template <class T>
  Sized by_query(const Regrouped<T>& x) const {
    return x.of_queries(block.queries, call.group, dtype());
  }
  template <class T, class Kept>
  Sized by_key(const Regrouped<T, Kept>& x) const {
    return x.of_keys(block.keys, std::is_same_v<T, Kept> ? dtype() : widened(dtype()));
  }
  /// Scores as they are computed, and the narrower numbers that take their place.
  template <class S>
  Sized wide(const Scratch<S>& pairs) const {
    return by_pair(pairs, widened(dtype()));
  }
  template <class S>
  Sized narrow(const Scratch<S>& pairs) const {
    return by_pair(pairs, dtype());
  }

  template <class S>
  Sized by_pair(const Scratch<S>& pairs, DType as) const {
    const std::int64_t rows = call.group * block.queries.size();
    const std::int64_t pitch =
        pitch_for(block.keys.size()) * std::int64_t(sizeof(S) / element_size(as));
    return {{{reinterpret_cast<std::byte*>(pairs.data()), as}, pitch, rows * pitch},
            rows,
            block.keys.size()};
  }

  /// c = a b, or c += a b. Nothing if c is absent.
  void operator()(const Sized& a, const Sized& b, const Sized& c, bool adds = false) const {
    if (c.matrices.span.data == nullptr) return;
    CudaBackend().matmul(stream, {block.heads.size() / call.group, c.rows, c.columns,
                                  a.matrices.transposed ? a.rows : a.columns, a.matrices,
                                  b.matrices, c.matrices, adds});
  }
};

/// A block has eight times as many queries as a head is wide, so its scores are at most eight times
/// as many as the keys' elements would be with a head for each query head.
std::int64_t block_queries(const AttentionCall& call) {
  return std::min(call.queries, std::max<std::int64_t>(64, 8 * call.q.width));
}

/// The most room that a block's scores take.
std::int64_t block_pairs(const AttentionCall& call) {
  const std::int64_t queries = block_queries(call);
  return call.batch * call.heads * queries *
         pitch_for(std::min(call.keys, queries + call.behind + call.ahead));
}

template <class F>
void each_block(Stream stream, const AttentionCall& call, F work) {
  for (std::int64_t first = 0; first < call.queries; first += block_queries(call)) {
    const Range queries{first, std::min(first + block_queries(call), call.queries)};
    work(BlockProducts{
        stream, call, {{0, call.batch * call.heads}, queries, call.seen_by(queries)}});
  }
}

}  // namespace

AttentionKernels& CudaBackend::attention() {
  static auto* const kernels = new CudaAttention;
  return *kernels;
}

void CudaAttention::forward(Stream stream, const AttentionCall& call, const Heads& out) {
  with_floating(call.q.span.dtype, [&]<class T>(T) {
    const auto q = Regrouped<T>::queries(stream, call, call.q, block_queries(call));
    const auto k = Regrouped<T>::keys(stream, call, call.k, false);
    const auto v = Regrouped<T>::keys(stream, call, call.v, false);
    const auto y = Regrouped<T>::queries(stream, call, out, block_queries(call));
    const Scratch<Wide<T>> scores(stream, block_pairs(call));
    const auto attend = [&](const BlockProducts& multiply) {
      multiply(multiply.by_query(q), multiply.by_key(k).t(), multiply.wide(scores));
      launch_rows(stream, multiply.rows(),
                  {bytes_of<Wide<T>>(multiply.rows().size()) + bytes_of<T>(multiply.rows().size())},
                  Weigh<T>{{call, multiply.block, scores.data()}});
      multiply(multiply.narrow(scores), multiply.by_key(v), multiply.by_query(y));
    };
    Regroupings<T> copies{{q.regrouping(), k.regrouping(), v.regrouping()}, y.regrouping(), {}};
    copies.around(stream, [&] { each_block(stream, call, attend); });
  });
}

void CudaAttention::backward(Stream stream, const AttentionCall& call, const Heads& g,
                             const HeadGradients& out) {
  with_floating(call.q.span.dtype, [&]<class T>(T) {
    const auto q = Regrouped<T>::queries(stream, call, call.q, block_queries(call));
    const auto k = Regrouped<T>::keys(stream, call, call.k, false);
    const auto v = Regrouped<T>::keys(stream, call, call.v, false);
    const auto dy = Regrouped<T>::queries(stream, call, g, block_queries(call));
    const auto dq = Regrouped<T>::queries(stream, call, out.q, block_queries(call));
    const auto dk = Regrouped<T, Wide<T>>::keys(stream, call, out.k, true);
    const auto dv = Regrouped<T, Wide<T>>::keys(stream, call, out.v, true);
    const Scratch<Wide<T>> scores(stream, block_pairs(call));
    const Scratch<Wide<T>> slopes(stream, block_pairs(call));
    const auto attend = [&](const BlockProducts& multiply) {
      multiply(multiply.by_query(q), multiply.by_key(k).t(), multiply.wide(scores));
      multiply(multiply.by_query(dy), multiply.by_key(v).t(), multiply.wide(slopes));
      launch_rows(
          stream, multiply.rows(),
          {2 * (bytes_of<Wide<T>>(multiply.rows().size()) + bytes_of<T>(multiply.rows().size()))},
          WeighBackward<T>{{call, multiply.block, scores.data()}, slopes.data()});
      multiply(multiply.narrow(slopes), multiply.by_key(k), multiply.by_query(dq));
      multiply(multiply.narrow(slopes).t(), multiply.by_query(q), multiply.by_key(dk), true);
      multiply(multiply.narrow(scores).t(), multiply.by_query(dy), multiply.by_key(dv), true);
    };
    Regroupings<T> copies{{q.regrouping(), k.regrouping(), v.regrouping(), dy.regrouping()},
                          dq.regrouping(),
                          {dk.regrouping(), dv.regrouping()}};
    copies.around(stream, [&] { each_block(stream, call, attend); });
  });
}

void CudaAttention::dropout(Stream stream, const AttentionShape& shape, const AttentionBlock& block,
                            Span out) {
  with_real(out.dtype, [&]<class S>(S) {
    const std::int64_t count = block.heads.size() * block.queries.size() * block.keys.size();
    launch(stream, count, {bytes_of(count, {out})}, DropoutFactors<S>{shape, block, out.as<S>()});
  });
}

}  // namespace shardgrad::detail::cuda
