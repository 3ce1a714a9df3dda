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
    const Range seen = call.seen_by(head(row) / call.heads, query(row), block.keys);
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
    if (call.drops()) cook_many(call.dropout, at, 1, &factor);
    return factor;
  }
};

/// Overwrites the rows that are present with `values(i)`, as `T`, which may be narrower than what
/// they hold. Only the thread that takes i may read element i on the way.
template <class T, std::size_t N, class Values>
__device__ void overwrite(std::array<Computed<T>*, N> rows, std::int64_t width, Values values) {
  for (std::int64_t i = threadIdx.x; i - threadIdx.x < width; i += blockDim.x) {
    std::array<Computed<T>, N> made{};
    if (i < width) made = values(i);
    // A narrow element lands on one that some other thread has to read first.
    if constexpr (sizeof(T) < sizeof(Computed<T>)) __syncthreads();
    for (std::size_t k = 0; k < N && i < width; ++k) {
      if (rows[k] != nullptr) reinterpret_cast<T*>(rows[k])[i] = convert<T>(made[k]);
    }
  }
}

/// Turns the scores into weights.
template <class T>
struct Weigh {
  Scores<Computed<T>> scores;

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
  using S = Computed<T>;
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

/// Turns the scores, W / s, G Vᵀ and G Cᵀ into P∘M, Z∘M, s dS and s R. For a tangent, the last two
/// are absent.
template <class T>
struct WeighTwice {
  static constexpr int kMostThreads = 512;
  using S = Computed<T>;
  Scores<S> scores;
  S* ws;
  S* xs;
  S* ys;

  __device__ void operator()(std::int64_t row) const {
    const std::int64_t keys = scores.block.keys.size();
    const S scale = S(scores.call.scale);
    const bool twice = xs != nullptr;
    S* w = ws + scores.start(row);
    S* x = twice ? xs + scores.start(row) : nullptr;
    S* y = twice ? ys + scores.start(row) : nullptr;
    const auto p = scores.softmax(row);
    const auto means = sum_row(keys, [&](std::int64_t i) {
      const S probability = p(i);
      w[i] = probability == 0 ? 0 : scale * w[i];
      if (!twice) return Sums<S, 2>{{probability * w[i], 0}};
      const S factor = scores.dropout_factor(row, i);
      x[i] = probability == 0 ? 0 : x[i] * factor;
      y[i] = probability == 0 ? 0 : y[i] * factor;
      return Sums<S, 2>{{probability * w[i], probability * x[i]}};
    });
    const S e = means.of[0];
    const S d = means.of[1];
    const auto bend = [&](std::int64_t i) { return (w[i] - e) * (x[i] - d) + y[i]; };
    const S f = twice ? sum_row(keys, [&](std::int64_t i) { return p(i) * bend(i); }) : 0;
    overwrite<T>(std::array{scores.products + scores.start(row), w, x, y}, keys,
                 [&](std::int64_t i) {
                   const S probability = p(i);
                   const S weight = probability * scores.dropout_factor(row, i);
                   return std::array{weight, weight * (w[i] - e),
                                     twice ? scale * probability * (x[i] - d) : 0,
                                     twice ? scale * probability * (bend(i) - f) : 0};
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
    cook_many(shape.dropout, first + block.keys.begin + i % block.keys.size(), 1, out + i);
  }
};

/// The products of one block of queries, with a matrix for each key head.
struct BlockProducts {
  Stream stream;
  const AttentionCall& call;
  AttentionBlock block;

  DType dtype() const { return call.q.span.dtype; }

  /// Runs a kernel that turns so many matrices of scores into narrow ones.
  template <class Kernel>
  void weigh(std::int64_t matrices, const Kernel& kernel) const {
    const Rows rows{block.heads.size() * block.queries.size(), block.keys.size()};
    const auto bytes = std::int64_t(element_size(widened(dtype())) + element_size(dtype()));
    launch_rows(stream, rows, {matrices * bytes * rows.size()}, kernel);
  }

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

/// Cuts a call into blocks of queries, and makes the copies and the scores that go with them.
template <class T>
class QueryBlocks {
 public:
  /// A block has up to eight times as many queries as a head is wide, so its scores are at most
  /// eight times as many as the keys' elements would be with a head for each query head. With four
  /// matrices of scores it has half as many. Nor are they many more than the keys that one sees.
  QueryBlocks(Stream stream, const AttentionCall& call, std::int64_t matrices)
      : stream_(stream),
        call_(call),
        queries_(std::min(
            {call.queries, std::max<std::int64_t>(64, (matrices > 2 ? 4 : 8) * call.q.width),
             std::max<std::int64_t>(256, divide_up(call.behind + call.ahead, 64) * 64)})) {}

  Regrouped<T> by_query(const HeadTotal& x) const {
    return Regrouped<T>::queries(stream_, call_, x, queries_);
  }
  Regrouped<T> by_key(const Heads& x) const {
    return Regrouped<T>::keys(stream_, call_, {x}, false);
  }
  Regrouped<T, Computed<T>> sum_by_key(const HeadTotal& x) const {
    return Regrouped<T, Computed<T>>::keys(stream_, call_, x, true);
  }
  /// Room for a matrix of any block's scores.
  Scratch<Computed<T>> pairs() const {
    const std::int64_t keys = std::min(call_.keys, queries_ + call_.behind + call_.ahead);
    return {stream_, call_.batch * call_.heads * queries_ * pitch_for(keys)};
  }

  template <class F>
  void each(Regroupings<T> copies, F work) const {
    copies.around(stream_, [&] {
      for (std::int64_t first = 0; first < call_.queries; first += queries_) {
        const Range some{first, std::min(first + queries_, call_.queries)};
        work(BlockProducts{
            stream_,
            call_,
            {{0, call_.batch * call_.heads}, some, call_.seen_by({0, call_.batch}, some)}});
      }
    });
  }

 private:
  Stream stream_;
  const AttentionCall& call_;
  std::int64_t queries_;
};

/// The second derivative, or with no `g` only the tangent.
template <class T>
void bend_blocks(Stream stream, const AttentionCall& call, const Heads& g,
                 const HeadTangents& tangents, const HeadGradients& out, const HeadTotal& tangent) {
  const QueryBlocks<T> blocks(stream, call, g ? 4 : 2);
  const auto q = blocks.by_query({call.q});
  const auto k = blocks.by_key(call.k);
  const auto v = blocks.by_key(call.v);
  const auto a = blocks.by_query({tangents.q});
  const auto b = blocks.by_key(tangents.k);
  const auto c = blocks.by_key(tangents.v);
  const auto dy = blocks.by_query({g});
  const auto dq = blocks.by_query(out.q);
  const auto dk = blocks.sum_by_key(out.k);
  const auto dv = blocks.sum_by_key(out.v);
  const auto dg = blocks.by_query(tangent);
  const auto p = blocks.pairs();
  const auto w = blocks.pairs();
  const auto x = g ? blocks.pairs() : Scratch<Computed<T>>(stream, 0);
  const auto y = g ? blocks.pairs() : Scratch<Computed<T>>(stream, 0);
  const Regroupings<T> copies{{q.regrouping(), k.regrouping(), v.regrouping(), a.regrouping(),
                               b.regrouping(), c.regrouping(), dy.regrouping()},
                              {dq.regrouping(), dg.regrouping()},
                              {dk.regrouping(), dv.regrouping()}};
  blocks.each(copies, [&](const BlockProducts& multiply) {
    multiply(multiply.by_query(q), multiply.by_key(k).t(), multiply.wide(p));
    multiply(multiply.by_query(a), multiply.by_key(k).t(), multiply.wide(w));
    multiply(multiply.by_query(q), multiply.by_key(b).t(), multiply.wide(w), true);
    multiply(multiply.by_query(dy), multiply.by_key(v).t(), multiply.wide(x));
    multiply(multiply.by_query(dy), multiply.by_key(c).t(), multiply.wide(y));
    multiply.weigh(
        g ? 4 : 2,
        WeighTwice<T>{{call.on_device(), multiply.block, p.data()}, w.data(), x.data(), y.data()});
    multiply(multiply.narrow(w), multiply.by_key(v), multiply.by_query(dg));
    multiply(multiply.narrow(p), multiply.by_key(c), multiply.by_query(dg), true);
    multiply(multiply.narrow(y), multiply.by_key(k), multiply.by_query(dq));
    multiply(multiply.narrow(x), multiply.by_key(b), multiply.by_query(dq), true);
    multiply(multiply.narrow(y).t(), multiply.by_query(q), multiply.by_key(dk), true);
    multiply(multiply.narrow(x).t(), multiply.by_query(a), multiply.by_key(dk), true);
    multiply(multiply.narrow(w).t(), multiply.by_query(dy), multiply.by_key(dv), true);
  });
}

}  // namespace

std::int64_t BlockAttention::tile_queries(const AttentionShape& shape, std::int64_t room) const {
  // Enough that all heads together fill the room, and that reading a head's keys is a small part of
  // the work on its scores. But one head must still fit.
  const std::int64_t of_one_head = room / shape.keys;
  const std::int64_t wanted = std::max<std::int64_t>(of_one_head / shape.batch / shape.heads, 256);
  return std::max<std::int64_t>(std::min(wanted, of_one_head) / 64, 1) * 64;
}

void BlockAttention::forward(Stream stream, const AttentionCall& call) {
  with_floating(call.q.span.dtype, [&]<class T>(T) {
    const QueryBlocks<T> blocks(stream, call, 1);
    const auto q = blocks.by_query({call.q});
    const auto k = blocks.by_key(call.k);
    const auto v = blocks.by_key(call.v);
    const auto y = blocks.by_query({call.out});
    const auto scores = blocks.pairs();
    const Regroupings<T> copies{
        {q.regrouping(), k.regrouping(), v.regrouping()}, {y.regrouping()}, {}};
    blocks.each(copies, [&](const BlockProducts& multiply) {
      multiply(multiply.by_query(q), multiply.by_key(k).t(), multiply.wide(scores));
      multiply.weigh(1, Weigh<T>{{call.on_device(), multiply.block, scores.data()}});
      multiply(multiply.narrow(scores), multiply.by_key(v), multiply.by_query(y));
    });
  });
}

void BlockAttention::backward(Stream stream, const AttentionCall& call, const Heads& g,
                              const HeadGradients& out) {
  with_floating(call.q.span.dtype, [&]<class T>(T) {
    const QueryBlocks<T> blocks(stream, call, 2);
    const auto q = blocks.by_query({call.q});
    const auto k = blocks.by_key(call.k);
    const auto v = blocks.by_key(call.v);
    const auto dy = blocks.by_query({g});
    const auto dq = blocks.by_query(out.q);
    const auto dk = blocks.sum_by_key(out.k);
    const auto dv = blocks.sum_by_key(out.v);
    const auto scores = blocks.pairs();
    const auto slopes = blocks.pairs();
    const Regroupings<T> copies{{q.regrouping(), k.regrouping(), v.regrouping(), dy.regrouping()},
                                {dq.regrouping()},
                                {dk.regrouping(), dv.regrouping()}};
    blocks.each(copies, [&](const BlockProducts& multiply) {
      multiply(multiply.by_query(q), multiply.by_key(k).t(), multiply.wide(scores));
      multiply(multiply.by_query(dy), multiply.by_key(v).t(), multiply.wide(slopes));
      multiply.weigh(
          2, WeighBackward<T>{{call.on_device(), multiply.block, scores.data()}, slopes.data()});
      multiply(multiply.narrow(slopes), multiply.by_key(k), multiply.by_query(dq));
      multiply(multiply.narrow(slopes).t(), multiply.by_query(q), multiply.by_key(dk), true);
      multiply(multiply.narrow(scores).t(), multiply.by_query(dy), multiply.by_key(dv), true);
    });
  });
}

void BlockAttention::tangent(Stream stream, const AttentionCall& call, const HeadTangents& tangents,
                             const HeadTotal& out) {
  BlockAttention::double_backward(stream, call, {}, tangents, {}, out);
}

void BlockAttention::double_backward(Stream stream, const AttentionCall& call, const Heads& g,
                                     const HeadTangents& tangents, const HeadGradients& out,
                                     const HeadTotal& dg) {
  with_floating(call.q.span.dtype,
                [&]<class T>(T) { bend_blocks<T>(stream, call, g, tangents, out, dg); });
}

void BlockAttention::dropout(Stream stream, const AttentionShape& shape,
                             const AttentionBlock& block, Span out) {
  with_real(out.dtype, [&]<class S>(S) {
    const std::int64_t count = block.heads.size() * block.queries.size() * block.keys.size();
    launch(stream, count, {bytes_of(count, {out})}, DropoutFactors<S>{shape, block, out.as<S>()});
  });
}

}  // namespace shardgrad::detail::cuda
