#include "shardgrad/kernels/portable/batch_norm.h"

#include "shardgrad/kernels/cpu/images.h"
#include "shardgrad/kernels/cpu/lanes.h"

namespace shardgrad::detail::cpu {
namespace {

/// Neighbouring channels, whose values are one row of each sample. Each column has its own sums and
/// factors, so the loops are the same for planes of any size. A long plane goes round the columns.
struct ChannelStrip {
  static constexpr std::int64_t kMostColumns = 512;
  template <class S>
  using ByColumn = std::array<S, kMostColumns>;

  Axis axis;
  Range channels;

  Range columns_of(std::int64_t channel) const {
    const std::int64_t first = (channel - channels.begin) * axis.inner;
    return {first, std::min(first + axis.inner, kMostColumns)};
  }

  template <class S>
  void fill(ByColumn<S>& values, std::int64_t channel, S value) const {
    const Range columns = columns_of(channel);
    std::fill_n(values.begin() + columns.begin, columns.size(), value);
  }

  /// Calls `work(first, count)` for runs of elements that start at column 0.
  template <class F>
  void each_run(F work) const {
    const std::int64_t width = channels.size() * axis.inner;
    for (std::int64_t sample = 0; sample < axis.outer; ++sample) {
      const std::int64_t row = (sample * axis.length + channels.begin) * axis.inner;
      for (std::int64_t done = 0; done < width; done += kMostColumns) {
        work(row + done, std::min(kMostColumns, width - done));
      }
    }
  }
};

// No result depends on where the strips are cut, and so on the number of threads.
void each_strip(Axis axis, FunctionRef<void(const ChannelStrip&)> work) {
  const std::int64_t most = std::max<std::int64_t>(ChannelStrip::kMostColumns / axis.inner, 1);
  parallel_for(axis.length, axis.outer * axis.inner, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += most) work({axis, {begin, std::min(begin + most, end)}});
  });
}

template <class T, int Order>
void sum_strip(const channels::Pass<T, Order>& pass, const ChannelStrip& strip) {
  constexpr int kSums = BatchNormCall::sums_at(Order);
  alignas(64) ChannelStrip::ByColumn<double> origins;
  alignas(64) std::array<ChannelStrip::ByColumn<double>, kSums> sums;
  for (std::int64_t channel = strip.channels.begin; channel < strip.channels.end; ++channel) {
    strip.fill(origins, channel, pass.origin(channel));
    for (auto& sum : sums) strip.fill(sum, channel, 0.0);
  }
  const BatchNormCall& call = pass.call;
  strip.each_run([&](std::int64_t first, std::int64_t count) {
    const T* __restrict x = call.x.as<T>() + first;
    const T* __restrict g = Order >= 1 ? call.g.as<T>() + first : x;
    const T* __restrict a = Order == 2 ? call.a.as<T>() + first : x;
    for (std::int64_t i = 0; i < count; ++i) {
      const auto terms = pass.terms(convert<double>(x[i]) - origins[i], convert<double>(g[i]),
                                    convert<double>(a[i]));
      for (int k = 0; k < kSums; ++k) sums[k][i] += terms[k];
    }
  });
  for (std::int64_t channel = strip.channels.begin; channel < strip.channels.end; ++channel) {
    const Range columns = strip.columns_of(channel);
    std::array<double, kSums> totals{};
    for (std::int64_t i = columns.begin; i < columns.end; ++i) {
      for (int k = 0; k < kSums; ++k) totals[k] += sums[k][i];
    }
    std::copy(totals.begin(), totals.end(), call.sums.as<double>() + channel * kSums);
  }
}

template <class T, int Order>
void blend_strip(const channels::Pass<T, Order>& pass, const ChannelStrip& strip) {
  using Pass = channels::Pass<T, Order>;
  using S = typename Pass::S;
  using V = Lanes<S>;
  const BatchNormCall& call = pass.call;
  alignas(64) ChannelStrip::ByColumn<S> origins;
  alignas(64) ChannelStrip::ByColumn<S> scales;
  alignas(64) std::array<channels::Blend<ChannelStrip::ByColumn<S>>, Pass::kResults> blends;
  for (std::int64_t channel = strip.channels.begin; channel < strip.channels.end; ++channel) {
    typename Pass::Sums own;
    for (int k = 0; k < Pass::kSums; ++k) {
      own[k] = channels::read(call.sums, channel * Pass::kSums + k);
    }
    const channels::Factors<S> factors = pass.finish(channel, own, true);
    strip.fill(origins, channel, factors.origin);
    strip.fill(scales, channel, factors.scale);
    for (int i = 0; i < Pass::kResults; ++i) {
      strip.fill(blends[i].one, channel, factors.results[i].one);
      strip.fill(blends[i].z, channel, factors.results[i].z);
      strip.fill(blends[i].g, channel, factors.results[i].g);
      strip.fill(blends[i].a, channel, factors.results[i].a);
    }
  }
  strip.each_run([&](std::int64_t first, std::int64_t count) {
    const auto run_of = [first](Span elements) {
      return elements.data != nullptr ? elements.as<T>() + first : nullptr;
    };
    const T* g = run_of(call.g);
    const T* a = run_of(call.a);
    for (int i = 0; i < Pass::kResults; ++i) {
      const T* x = pass.reads_x(i) ? run_of(call.x) : nullptr;
      const T* before = run_of(call.results[i].before);
      T* after = run_of(call.results[i].after);
      if (after == nullptr) continue;
      sweep<S>(count, [&, &blend = blends[i]](auto at) {
        const V z =
            x != nullptr ? (at.load(x) - at.load(origins.data())) * at.load(scales.data()) : V{};
        const V value = Pass::template blended<V>(
            {at.load(blend.one.data()), at.load(blend.z.data()), at.load(blend.g.data()),
             at.load(blend.a.data())},
            z, Order >= 1 ? at.load(g) : V{}, Order == 2 ? at.load(a) : V{});
        at.store(after, before != nullptr ? at.load(before) + value : value);
      });
    }
  });
}

}  // namespace

void CpuImages::batch_norm_sums(Stream /*stream*/, const BatchNormCall& call) {
  channels::with_pass(call, [&](const auto& pass) {
    each_strip(call.axis, [&](const ChannelStrip& strip) { sum_strip(pass, strip); });
  });
}

void CpuImages::batch_norm(Stream /*stream*/, const BatchNormCall& call) {
  channels::with_pass(call, [&](const auto& pass) {
    each_strip(call.axis, [&](const ChannelStrip& strip) { blend_strip(pass, strip); });
  });
}

void CpuImages::follow_batch(Stream /*stream*/, const RunningCall& call) {
  auto* counter = call.batches.as<std::int64_t>();
  const std::int64_t batches = counter != nullptr ? (*counter)++ : 0;
  for (std::int64_t channel = 0; channel < call.channels; ++channel) {
    channels::follow(call, channel, batches);
  }
}

}  // namespace shardgrad::detail::cpu
