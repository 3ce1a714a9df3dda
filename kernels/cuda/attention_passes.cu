// Attention on tensor cores, by the formulas of `AttentionKernels`: one pass for the output, two
// for the first derivative, and three for the second, of which the first alone gives the tangent.
//
// The first pass of each kind owns queries, and finds their softmax's statistics on its way. So the
// forward pass keeps nothing but its output.

#include "shardgrad/kernels/cuda/attention.h"
#include "shardgrad/kernels/cuda/attention_sweep.cuh"

namespace shardgrad::detail::cuda {
namespace sweeps {
namespace {

constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float probability(float score, float shift, float log2_sum) {
  return ptx::ex2(fmaf(score - shift, kLog2E, -log2_sum));
}

__device__ __forceinline__ PerRow times(PerRow a, PerRow b) { return {a[0] * b[0], a[1] * b[1]}; }
__device__ __forceinline__ PerRow times(PerRow a, float b) { return times(a, {b, b}); }

/// A query that sees no key has a sum of weights of 0, for which 1 stands.
__device__ __forceinline__ PerRow reciprocals(PerRow sums) {
  return each_lane<2>([&](int r) { return sums[r] == 0 ? 1 : 1 / sums[r]; });
}

/// A softmax over the tiles so far. A query that sees no key has a shift of 0.
class RunningSoftmax {
 public:
  /// Turns a tile's scores into exp(score − shift). The shift may have grown, so all that was
  /// summed from earlier tiles must be multiplied by the result.
  template <class Pairs>
  __device__ __forceinline__ PerRow advance(Pairs& s) {
    const PerRow before = top_;
    Pairs::each([&](int r, int c) { top_[r] = fmaxf(top_[r], s(r, c)); });
    top_ = reduce_quad(top_, Larger{});
    const PerRow shift = shifts();
    const auto weight = [&](float score, int r) { return ptx::ex2((score - shift[r]) * kLog2E); };
    const PerRow shrink{weight(before[0], 0), weight(before[1], 1)};
    sum_ = times(sum_, shrink);
    Pairs::each([&](int r, int c) {
      s(r, c) = weight(s(r, c), r);
      sum_[r] += s(r, c);
    });
    return shrink;
  }

  /// Writes the statistics, and gives the factor that turns the weights into probabilities.
  template <class S>
  __device__ __forceinline__ PerRow finish(const S& sweep) const {
    const PerRow share = reciprocals(reduce_quad(sum_, Plus{}));
    sweep.write(Shift, shifts());
    sweep.write(Log2Sum, {-log2f(share[0]), -log2f(share[1])});
    return share;
  }

 private:
  __device__ __forceinline__ PerRow shifts() const {
    return each_lane<2>([&](int r) { return top_[r] == kLowest<float> ? 0 : top_[r]; });
  }

  PerRow top_{kLowest<float>, kLowest<float>};
  PerRow sum_{};
};

template <class Pack>
__device__ __forceinline__ float dot(const Pack& a, const Pack& b) {
  return sum_of_lanes(each_lane<std::tuple_size_v<Pack>>([&](int i) { return a[i] * b[i]; }));
}

/// Owns {Q}, meets {K, V}, and gives O.
struct Output {
  static constexpr Plan kPlan{Side::Queries, 1, 2, 0, 2, 64, 32};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    typename S::Result out;
    RunningSoftmax softmax;
    sweep.run([&] {
      auto p = sweep.scores();
      out.scale(softmax.advance(p));
      sweep.drop(p, sweep.draw());
      out.add_mix(p, sweep.other(1));
    });
    sweep.store(0, out, times(softmax.finish(sweep), job.factor));
  }
};

/// Owns {Q, G}, meets {K, V}, and gives dQ and the statistics up to D.
///
/// D comes from O, whose rounding would leave every dS of a row off to the same side. A mean of the
/// keys would multiply that. Σ dS should be 0, so it tells what D lacks, and so much P K is taken
/// off.
struct FirstByQuery {
  static constexpr Plan kPlan{Side::Queries, 2, 2, 3, 4, 32, 16};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    PerRow d{};
    sweep.each_pack(job.call.out.width, [&](int r, int column) {
      d[r] += dot(sweep.load(job.own[1], r, column), sweep.load(job.call.out, r, column));
    });
    d = reduce_quad(d, Plus{});
    typename S::Result dq, mean_key;
    RunningSoftmax softmax;
    PerRow lack{}, rounded_lack{};
    sweep.run([&] {
      auto p = sweep.scores();
      const PerRow shrink = softmax.advance(p);
      dq.scale(shrink);
      mean_key.scale(shrink);
      lack = times(lack, shrink);
      rounded_lack = times(rounded_lack, shrink);
      auto x = sweep.dots(1, 1);
      sweep.drop(x, sweep.draw());
      p.each([&](int r, int c) {
        x(r, c) = p(r, c) * (job.factor * x(r, c) - d[r]);
        lack[r] += x(r, c);
      });
      x.add_rounded_to(rounded_lack);
      dq.add_mix(x, sweep.other(0));
      mean_key.add_mix(p, sweep.other(0));
    });
    const PerRow share = softmax.finish(sweep);
    lack = times(reduce_quad(lack, Plus{}), share);
    sweep.write(SumD, {d[0] + lack[0], d[1] + lack[1]});
    rounded_lack = times(reduce_quad(rounded_lack, Plus{}), share);
    dq.each([&](int r, int c) { dq(r, c) -= rounded_lack[r] * mean_key(r, c); });
    sweep.store(0, dq, times(share, job.scale));
  }
};

/// Owns {K, V}, meets {Q, G}, and gives dK and dV.
struct FirstByKey {
  static constexpr Plan kPlan{Side::Keys, 2, 2, 3, 4, 32, 32};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    typename S::Result dk, dv;
    sweep.run([&] {
      const std::uint32_t kept = sweep.draw();
      auto p = sweep.scores();
      auto x = sweep.dots(1, 1);
      sweep.drop(x, kept);
      p.each([&](int r, int c) {
        p(r, c) = probability(p(r, c), sweep.staged(Shift, c), sweep.staged(Log2Sum, c));
        x(r, c) = p(r, c) * (job.factor * x(r, c) - sweep.staged(SumD, c));
      });
      sweep.drop(p, kept);
      dk.add_mix(x, sweep.other(0));
      dv.add_mix(p, sweep.other(1));
    });
    sweep.store(0, dk, {job.scale, job.scale});
    sweep.store(1, dv, {job.factor, job.factor});
  }
};

/// Owns {Q, A}, meets {K, V, B, C}, and gives Ḡ = (P∘W∘M) V + (P∘M) C − E∘O and all statistics.
///
/// A mean of the values is to cancel there. So it computes O again, unrounded, and sums the weights
/// of both products as they were rounded.
struct Tangent {
  static constexpr Plan kPlan{Side::Queries, 2, 4, 5, 6, 32, 16};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    typename S::Result tangent, out;
    RunningSoftmax softmax;
    PerRow e{}, rounded_e{}, rounded_sum{};
    sweep.run([&] {
      auto p = sweep.scores();
      const PerRow shrink = softmax.advance(p);
      tangent.scale(shrink);
      out.scale(shrink);
      e = times(e, shrink);
      rounded_e = times(rounded_e, shrink);
      rounded_sum = times(rounded_sum, shrink);
      auto w = sweep.dots(1, 0);
      sweep.add_dots(w, 0, 2);
      p.each([&](int r, int c) {
        w(r, c) *= job.scale * p(r, c);
        e[r] += w(r, c);
      });
      w.add_rounded_to(rounded_e);
      p.add_rounded_to(rounded_sum);
      const std::uint32_t kept = sweep.draw();
      sweep.drop(w, kept);
      sweep.drop(p, kept);
      tangent.add_mix(w, sweep.other(1));
      tangent.add_mix(p, sweep.other(3));
      out.add_mix(p, sweep.other(1));
    });
    sweep.write(SumE, times(reduce_quad(e, Plus{}), softmax.finish(sweep)));
    const PerRow share = reciprocals(reduce_quad(rounded_sum, Plus{}));
    rounded_e = times(reduce_quad(rounded_e, Plus{}), share);
    out.each([&](int r, int c) { tangent(r, c) -= rounded_e[r] * out(r, c); });

    // Stores a result, and writes its rows' products with G's.
    const auto finish = [&](const HeadTotal& total, typename S::Result& result, Statistic which) {
      PerRow sums{};
      result.scale(times(share, job.factor));
      sweep.store(total, job.call.v.width, result, [&](int r, int column, const auto& pack) {
        if (job.statistics != nullptr) sums[r] += dot(sweep.load(job.g, r, column), pack);
      });
      sweep.write(which, reduce_quad(sums, Plus{}));
    };
    finish(job.results[0], tangent, SumF);
    finish(job.results[1], out, SumD);
  }
};

/// Turns a pair's score into dS, its W / s into Z, and its G Cᵀ into R. `x` is its G Vᵀ, and
/// `of(which)` a statistic of its query.
template <class Of>
__device__ __forceinline__ void bend(const Job& job, float& s, float& w, float x, float& y, Of of) {
  const float p = probability(s, of(Shift), of(Log2Sum));
  x = job.factor * x - of(SumD);
  s = p * x;
  w = p * (job.scale * w - of(SumE));
  y = w * x + p * (job.factor * y - of(SumF));
}

/// Owns {Q, A, G}, meets {K, V, B, C}, and gives Q̄.
struct SecondByQuery {
  static constexpr Plan kPlan{Side::Queries, 3, 4, 5, 7, 32, 16};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    const auto statistics = each_lane<5>([&](int i) { return sweep.read(Statistic(i)); });
    typename S::Result dq;
    sweep.run([&] {
      const std::uint32_t kept = sweep.draw();
      auto s = sweep.scores();
      auto w = sweep.dots(1, 0);
      sweep.add_dots(w, 0, 2);
      auto x = sweep.dots(2, 1);
      auto y = sweep.dots(2, 3);
      sweep.drop(x, kept);
      sweep.drop(y, kept);
      s.each([&](int r, int c) {
        bend(job, s(r, c), w(r, c), x(r, c), y(r, c),
             [&](Statistic which) { return statistics[which][r]; });
      });
      dq.add_mix(y, sweep.other(0));
      dq.add_mix(s, sweep.other(2));
    });
    sweep.store(0, dq, {job.scale, job.scale});
  }
};

/// Owns {K, V, B, C}, meets {Q, A, G}, and gives K̄ and V̄.
struct SecondByKey {
  static constexpr Plan kPlan{Side::Keys, 4, 3, 5, 8, 32, 16};

  template <class S>
  static __device__ __forceinline__ void run(const Job& job, S& sweep) {
    typename S::Result dk, dv;
    sweep.run([&] {
      const std::uint32_t kept = sweep.draw();
      auto s = sweep.scores();
      auto w = sweep.dots(0, 1);
      sweep.add_dots(w, 2, 0);
      auto x = sweep.dots(1, 2);
      auto y = sweep.dots(3, 2);
      sweep.drop(x, kept);
      sweep.drop(y, kept);
      s.each([&](int r, int c) {
        bend(job, s(r, c), w(r, c), x(r, c), y(r, c),
             [&](Statistic which) { return sweep.staged(which, c); });
      });
      sweep.drop(w, kept);
      dk.add_mix(y, sweep.other(0));
      dk.add_mix(s, sweep.other(1));
      dv.add_mix(w, sweep.other(2));
    });
    sweep.store(0, dk, {job.scale, job.scale});
    sweep.store(1, dv, {job.factor, job.factor});
  }
};

std::int64_t widest(const AttentionCall& call) { return std::max(call.q.width, call.v.width); }

bool suit(const AttentionCall& call) {
  return ptx::kAvailable && call.q.span.dtype == DType::BFloat16 && widest(call) <= 128 &&
         std::max({call.batch, call.heads, call.queries, call.keys}) <= kMostPositions;
}

bool in_aligned_packs(const Heads& x) {
  const auto start = reinterpret_cast<std::uintptr_t>(x.span.data);
  return start % sizeof(uint4) == 0 &&
         (x.width | x.batch_stride | x.head_stride | x.row_stride) % kLanes<BFloat16> == 0;
}

/// All the products that the warps take, of padding and of hidden pairs too, and all the bytes.
Cost cost_of(const Job& job, const Plan& plan, int width, int tile) {
  const AttentionCall& call = job.call;
  const std::int64_t heads = call.batch * call.heads;
  const std::int64_t queries = heads * call.queries;
  const std::int64_t keys = heads / call.group * call.keys;
  const bool by_key = plan.side == Side::Keys;
  const std::int64_t owned = by_key ? keys : queries;

  Cost cost;
  const Sight sight = Sight::of(call, plan.side);
  const std::int64_t unlike = call.segments != nullptr ? call.batch : 1;
  for (int batch = 0; batch < unlike; ++batch) {
    for (int first = 0; first < sight.owned; first += kSlabRows) {
      const Sight::Reach tiles = sight.tiles(batch, first, kSlabRows, tile);
      cost.operations += divide_up(tiles.end - tiles.begin, tile);
    }
  }
  cost.operations *= heads / unlike * plan.products * 2 * kSlabRows * tile * width;
  for (const Heads& x : job.own) cost.bytes += bytes_of(owned * x.width, {x.span});
  for (const Heads& x : job.other) {
    cost.bytes += bytes_of((by_key ? queries : keys) * x.width, {x.span});
  }
  for (const HeadTotal& x : job.results) {
    cost.bytes += bytes_of(owned * x.width, {x.span, x.before});
  }
  cost.bytes += bytes_of(queries * call.v.width, {call.out.span, job.g.span});
  if (job.statistics != nullptr) cost.bytes += bytes_of<float>(plan.statistics * queries);
  const Heads& mask = call.mask;
  const auto distinct = [](std::int64_t size, std::int64_t stride) {
    return stride != 0 ? size : 1;
  };
  cost.bytes += bytes_of(
      distinct(call.batch, mask.batch_stride) * distinct(call.heads, mask.head_stride) *
          distinct(call.queries, mask.row_stride) * distinct(call.keys, mask.column_stride),
      {mask.span});
  return cost;
}

template <class Pass, int Width>
void launch_at_width(Stream stream, const Job& job) {
  // Without the instructions nothing is launched, and so nothing need be compiled.
  if constexpr (ptx::kAvailable) {
    using S = Sweep<Pass, Width>;
    const std::int64_t heads = job.call.batch * job.call.heads / (S::kByKey ? job.call.group : 1);
    launch_blocks(stream, heads * divide_up(job.sight.owned, kOwned), S::kThreads,
                  cost_of(job, Pass::kPlan, Width, S::kTile), Sweeping<Pass, Width>{job});
  }
}

/// A head is padded with zeros to the next width that there is a kernel for.
template <class Pass>
void launch_pass(Stream stream, Job job) {
  const AttentionCall& call = job.call;
  job.sight = Sight::of(call.on_device(), Pass::kPlan.side);
  job.aligned = std::all_of(job.own.begin(), job.own.end(), in_aligned_packs) &&
                std::all_of(job.other.begin(), job.other.end(), in_aligned_packs);
  job.scale = static_cast<float>(call.scale);
  job.keep = static_cast<float>(call.dropout.a);
  job.factor = call.drops() ? static_cast<float>(call.dropout.b) : 1;
  (widest(call) <= 64 ? launch_at_width<Pass, 64> : launch_at_width<Pass, 128>)(stream, job);
}

/// The call, for a pass that does not read its output.
AttentionCall without_output(AttentionCall call) {
  call.out = {};
  return call;
}

/// Room for the statistics that a pass writes, if another pass follows.
template <class Pass>
Scratch<float> statistics_of(Stream stream, const AttentionCall& call, bool wanted) {
  const std::int64_t planes = wanted ? Pass::kPlan.statistics * call.batch * call.heads : 0;
  return {stream, planes * Job::plane_size(call)};
}

}  // namespace
}  // namespace sweeps

AttentionKernels& CudaBackend::attention() {
  static auto* const kernels = new TensorCoreAttention;
  return *kernels;
}

bool TensorCoreAttention::reads_output(const AttentionCall& call) const {
  return sweeps::suit(call);
}

void TensorCoreAttention::forward(Stream stream, const AttentionCall& call) {
  using namespace sweeps;
  if (!suit(call)) return BlockAttention::forward(stream, call);
  launch_pass<Output>(stream,
                      {without_output(call), {call.q}, {call.k, call.v}, {HeadTotal{call.out}}});
}

void TensorCoreAttention::backward(Stream stream, const AttentionCall& call, const Heads& g,
                                   const HeadGradients& out) {
  using namespace sweeps;
  if (!suit(call)) return BlockAttention::backward(stream, call, g, out);
  const std::array<Heads, 4> queries{call.q, g};
  const std::array<Heads, 4> keys{call.k, call.v};
  const bool by_key = out.k || out.v;
  const auto statistics = statistics_of<FirstByQuery>(stream, call, by_key);
  launch_pass<FirstByQuery>(stream, {call, queries, keys, {out.q}, statistics.data()});
  if (!by_key) return;
  launch_pass<FirstByKey>(stream,
                          {without_output(call), keys, queries, {out.k, out.v}, statistics.data()});
}

void TensorCoreAttention::tangent(Stream stream, const AttentionCall& call,
                                  const HeadTangents& tangents, const HeadTotal& out) {
  double_backward(stream, call, {}, tangents, {}, out);
}

void TensorCoreAttention::double_backward(Stream stream, const AttentionCall& call, const Heads& g,
                                          const HeadTangents& tangents, const HeadGradients& out,
                                          const HeadTotal& dg) {
  using namespace sweeps;
  if (!suit(call)) return BlockAttention::double_backward(stream, call, g, tangents, out, dg);
  const std::array<Heads, 4> queries{call.q, tangents.q, g};
  const std::array<Heads, 4> keys{call.k, call.v, tangents.k, tangents.v};
  const bool by_key = out.k || out.v;
  const auto statistics = statistics_of<Tangent>(stream, call, out.q || by_key);
  launch_pass<Tangent>(stream, {call, {call.q, tangents.q}, keys, {dg}, statistics.data(), g});
  if (out.q) launch_pass<SecondByQuery>(stream, {call, queries, keys, {out.q}, statistics.data()});
  if (by_key) {
    launch_pass<SecondByKey>(stream, {call, keys, queries, {out.k, out.v}, statistics.data()});
  }
}

}  // namespace shardgrad::detail::cuda
