#pragma once

#include "shardgrad/kernels/interface/batch_norm.h"
#include "shardgrad/kernels/interface/dispatch.h"
#include "shardgrad/kernels/portable/computed.h"
#include "shardgrad/kernels/portable/math.h"

/// The arithmetic of batch norm, one channel at a time, shared by CPU and CUDA.
///
/// With s the scale, n the normalised x, h = g × weight, and M the mean over a channel:
///
///     P(t) = s (t − M[t] − n M[t n])
///     y = weight n + bias      dx = P(h)      dweight = Σ g n      dbias = Σ g
///
/// P is the derivative of n, and is symmetric. The second derivative gives:
///
///     for g            weight P(a) + u n + v
///     for the weight   Σ g P(a)
///     for x            P(u g) − s (n M[h P(a)] + M[h n] P(a) + M[a n] P(h))
///
/// So each result is a blend of 1, n, g and a, with factors that depend only on the channel. Sums
/// and factors are float64, in which no square of a float32 overflows or cancels.
namespace shardgrad::detail::channels {

/// A channel's number in a vector, or `absent`.
SHARDGRAD_PORTABLE inline double read(Span vector, std::int64_t channel, double absent = 0) {
  if (vector.data == nullptr) return absent;
  return vector.dtype == DType::Float64   ? vector.as<double>()[channel]
         : vector.dtype == DType::Float32 ? vector.as<float>()[channel]
                                          : convert<double>(vector.as<BFloat16>()[channel]);
}

SHARDGRAD_PORTABLE inline void write(Span vector, std::int64_t channel, double value) {
  if (vector.data == nullptr) return;
  if (vector.dtype == DType::Float64) {
    vector.as<double>()[channel] = value;
  } else if (vector.dtype == DType::Float32) {
    vector.as<float>()[channel] = static_cast<float>(value);
  } else {
    vector.as<BFloat16>()[channel] = convert<BFloat16>(value);
  }
}

/// x becomes n = (x − origin − mean) × scale. The origin is the number nearest to the true mean in
/// the type that elements are computed in.
struct Statistics {
  double origin, mean, scale, variance;
};
static_assert(sizeof(Statistics) == BatchNormCall::kStatistics * sizeof(double));

/// A result as one + z × Z + g × G + a × A, for the elements G and A and Z = (x − origin) × scale.
template <class S>
struct Blend {
  S one, z, g, a;

  SHARDGRAD_PORTABLE Blend operator+(const Blend& other) const {
    return {one + other.one, z + other.z, g + other.g, a + other.a};
  }
  SHARDGRAD_PORTABLE Blend operator*(S factor) const {
    return {one * factor, z * factor, g * factor, a * factor};
  }
};

/// All that a channel's elements need.
template <class S>
struct Factors {
  S origin, scale;
  std::array<Blend<S>, 2> results;
};

/// One order of the call, on elements of type T.
template <class T, int Order>
struct Pass {
  using S = Computed<T>;
  static constexpr int kSums = BatchNormCall::sums_at(Order);
  static constexpr int kResults = Order == 2 ? 2 : 1;
  using Sums = std::array<double, kSums>;

  BatchNormCall call;

  /// What is taken from x for the sums.
  SHARDGRAD_PORTABLE double origin(std::int64_t channel) const {
    if constexpr (Order > 0) return call.statistics.as<Statistics>()[channel].origin;
    if (call.origin.data != nullptr || call.axis.outer == 0) return read(call.origin, channel);
    return convert<double>(call.x.as<T>()[channel * call.axis.inner]);
  }

  /// One element's terms of the sums.
  SHARDGRAD_PORTABLE static Sums terms([[maybe_unused]] double d, [[maybe_unused]] double g,
                                       [[maybe_unused]] double a) {
    if constexpr (Order == 0) {
      return {d, d * d};
    } else if constexpr (Order == 1) {
      return {g, g * d};
    } else {
      return {g, g * d, a, a * d, a * g};
    }
  }

  /// Whether a result depends on x. If not, an infinity there must not reach it.
  SHARDGRAD_PORTABLE bool reads_x(int result) const {
    return call.x.data != nullptr &&
           (Order == 0 || call.count > 0 || (result == 1 && call.u.data != nullptr));
  }

  /// One element of a result, or a vector of them.
  template <class V>
  SHARDGRAD_PORTABLE static V blended(const Blend<V>& blend, V z, [[maybe_unused]] V g,
                                      [[maybe_unused]] V a) {
    V value = blend.one + blend.z * z;
    if constexpr (Order >= 1) value += blend.g * g;
    if constexpr (Order == 2) value += blend.a * a;
    return value;
  }

  /// The factors of a channel with these sums on this rank. If it `writes`, it also stores the
  /// results that are one number a channel.
  SHARDGRAD_PORTABLE Factors<S> finish(std::int64_t channel, const Sums& own, bool writes) const {
    const Statistics statistics =
        Order == 0 ? measure(channel, own) : call.statistics.as<Statistics>()[channel];
    const double s = statistics.scale;
    const double weight = read(call.weight, channel, 1);
    const double shift = statistics.mean * s;
    const Blend<double> one{1, 0, 0, 0};
    const Blend<double> n{-shift, 1, 0, 0};
    // Σ t n, where Σ t is sum i and Σ t d the next.
    const auto with_n = [&](const Sums& of, int i) { return of[i + 1] * s - of[i] * shift; };
    const auto project = [&](const Blend<double>& t, const Sums& means, int i) {
      return (t + one * -means[i] + n * -with_n(means, i)) * s;
    };
    const auto give = [&](Span vector, double value) {
      if (writes) write(vector, channel, value);
    };

    std::array<Blend<double>, 2> results{};
    if constexpr (Order == 0) {
      if (writes) call.statistics.as<Statistics>()[channel] = statistics;
      results[0] = n * weight + one * read(call.bias, channel);
    } else if constexpr (Order == 1) {
      results[0] = project({0, 0, weight, 0}, means(channel, 0, weight, own), 0);
      give(call.dweight, with_n(own, 0));
      give(call.dbias, own[0]);
    } else {
      const double u = read(call.u, channel);
      const Sums weighted = means(channel, 0, weight, own);
      const Sums plain = means(channel, 1, 1, own);
      const double an = with_n(plain, 2);
      const auto times_pa = [&](const Sums& of) {
        return s * (call.count == 0 ? of[4] : of[4] - plain[2] * of[0] - an * with_n(of, 0));
      };
      const Blend<double> pa = project({0, 0, 0, 1}, plain, 2);
      const Blend<double> ph = project({0, 0, weight, 0}, weighted, 0);
      results[0] = project({0, 0, u, 0}, means(channel, 2, u, own), 0) +
                   (n * times_pa(weighted) + pa * with_n(weighted, 0) + ph * an) * -s;
      results[1] = pa * weight + n * u + one * read(call.bias, channel);
      give(call.dweight, times_pa(own));
    }
    return {S(statistics.origin), S(s), {narrowed(results[0]), narrowed(results[1])}};
  }

 private:
  SHARDGRAD_PORTABLE static Blend<S> narrowed(const Blend<double>& blend) {
    return {S(blend.one), S(blend.z), S(blend.g), S(blend.a)};
  }

  /// The means over all ranks of what is summed, times each rank's factor of this index.
  SHARDGRAD_PORTABLE Sums means(std::int64_t channel, int index, double factor,
                                const Sums& own) const {
    Sums all{};
    if (call.count == 0) return all;
    const std::int64_t first = (index * call.axis.length + channel) * kSums;
    const double share = 1 / call.count;
    for (int i = 0; i < kSums; ++i) all[i] = read(call.totals, first + i, own[i] * factor) * share;
    return all;
  }

  SHARDGRAD_PORTABLE Statistics measure(std::int64_t channel, const Sums& own) const {
    const Sums moments = means(channel, 0, 1, own);
    const double spread = moments[1] - moments[0] * moments[0];
    const double variance =
        call.count == 0 ? read(call.variance, channel, 1) : (spread < 0 ? 0 : spread);
    const double from = origin(channel);
    const double nearest = S(from + moments[0]);
    return {nearest, from - nearest + moments[0], 1 / math::sqrt(variance + call.eps), variance};
  }
};

/// Calls `work(pass)` with the `Pass` of a call.
template <class F>
void with_pass(const BatchNormCall& call, F work) {
  with_one_of<BFloat16, float, double>((call.order == 0 ? call.x : call.g).dtype, [&]<class T>(T) {
    if (call.order == 0) work(Pass<T, 0>{call});
    if (call.order == 1) work(Pass<T, 1>{call});
    if (call.order == 2) work(Pass<T, 2>{call});
  });
}

/// Moves one channel's running statistics, which `batches` have moved before.
SHARDGRAD_PORTABLE inline void follow(const RunningCall& call, std::int64_t channel,
                                      std::int64_t batches) {
  if (call.count == 0) return;
  const double share = call.averages ? 1 / (static_cast<double>(batches) + 1) : call.momentum;
  const auto move = [&](Span running, double goal) {
    write(running, channel, (1 - share) * read(running, channel) + share * goal);
  };
  const Statistics statistics = call.statistics.as<Statistics>()[channel];
  move(call.mean, statistics.origin + statistics.mean);
  move(call.variance, statistics.variance * (call.count / (call.count - 1)));
}

}  // namespace shardgrad::detail::channels
