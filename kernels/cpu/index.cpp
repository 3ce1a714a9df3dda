#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/portable/joining.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cpu {
namespace {

[[noreturn, gnu::cold]] void fail_at(const IndexCall& call, std::int64_t index) {
  fail("{}: index {} is out of range for a size of {}", call.op, index, call.axis.length);
}

/// Calls `work(table offset, picked offset, length)` for each run. For runs of one element the
/// length is a constant. A bad index throws, and leaves the output unfinished.
template <class F>
void each_pick(const IndexCall& call, F work) {
  const Axis axis = call.axis;
  const std::int64_t count = call.count;
  const auto* indices = call.indices.as<std::int64_t>();
  const auto start = [&call, axis](std::int64_t outer, std::int64_t index) {
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(axis.length)) [[unlikely]] {
      fail_at(call, index);
    }
    return (outer * axis.length + index) * axis.inner;
  };
  constexpr std::integral_constant<std::int64_t, 1> kOne;
  for (std::int64_t outer = 0; outer < axis.outer; ++outer) {
    const std::int64_t first = outer * count;
    const std::int64_t* own = indices + (call.per_outer ? first : 0);
    if (axis.inner == 1) {
      for (std::int64_t i = 0; i < count; ++i) work(start(outer, own[i]), first + i, kOne);
    } else if (!call.per_element) {
      for (std::int64_t i = 0; i < count; ++i) {
        work(start(outer, own[i]), (first + i) * axis.inner, axis.inner);
      }
    } else {
      for (std::int64_t row = first * axis.inner; row < (first + count) * axis.inner;
           row += axis.inner) {
        for (std::int64_t i = 0; i < axis.inner; ++i) {
          work(start(outer, indices[row + i]) + i, row + i, kOne);
        }
      }
    }
  }
}

template <Joining kHow, class Entry, class S>
void join_run(Entry* __restrict entries, const S* __restrict picked, std::int64_t length) {
  for (std::int64_t i = 0; i < length; ++i) entries[i] = joined<kHow, Entry>(entries[i], picked[i]);
}

template <Joining kHow, class Entry, class S>
void join_picks(const IndexCall& call, const S* picked, Entry* table) {
  each_pick(call, [=](std::int64_t to, std::int64_t from, auto length) {
    join_run<kHow>(table + to, picked + from, length);
  });
}

/// Adds to runs of a table. Every 256th addition to a run moves its sums into float64, so that the
/// error does not grow with the number of picks.
template <class S>
void add_many_picks(const IndexCall& call, const S* picked, S* table) {
  const Axis axis = call.axis;
  if (std::is_same_v<S, float> && call.per_element && call.count >= axis.length) {
    // For single elements, a count beside each sum costs more than a wider sum.
    std::vector<double> sums(table, table + axis.outer * axis.length * axis.inner);
    join_picks<Joining::Add>(call, picked, sums.data());
    std::copy(sums.begin(), sums.end(), table);
    return;
  }
  std::vector<std::uint8_t> additions(axis.outer * axis.length *
                                      (call.per_element ? axis.inner : 1));
  std::unordered_map<std::int64_t, std::vector<double>> moved;
  const auto move = [&](std::int64_t to, std::int64_t length) __attribute__((noinline)) {
    std::vector<double>& sums = moved.try_emplace(to, length).first->second;
    for (std::int64_t i = 0; i < length; ++i) sums[i] += std::exchange(table[to + i], 0);
  };
  each_pick(call, [=, counts = additions.data()](std::int64_t to, std::int64_t from, auto length) {
    join_run<Joining::Add>(table + to, picked + from, length);
    if (++counts[to / length] == 0) move(to, length);
  });
  for (const auto& [to, sums] : moved) {
    for (std::size_t i = 0; i < sums.size(); ++i) table[to + i] += sums[i];
  }
}

}  // namespace

void CpuBackend::take(Stream /*stream*/, const IndexCall& call, Span table, Span picked) {
  with_element(table.dtype, [&]<class T>(T) {
    each_pick(call, [from = table.as<T>(), to = picked.as<T>()](std::int64_t entry,
                                                                std::int64_t pick, auto length) {
      std::memcpy(to + pick, from + entry, length * sizeof(T));
    });
  });
}

void CpuBackend::put(Stream /*stream*/, const IndexCall& call, Joining joining, Span picked,
                     Span table) {
  with_number(table.dtype, [&]<class S>(S) {
    if constexpr (!std::is_integral_v<S>) {
      if (joining == Joining::Add && call.count > UINT8_MAX) {
        return add_many_picks(call, picked.as<S>(), table.as<S>());
      }
    }
    with_joining(joining,
                 [&]<Joining kHow>() { join_picks<kHow>(call, picked.as<S>(), table.as<S>()); });
  });
}

void CpuBackend::argsort(Stream /*stream*/, Rows rows, bool descending, Span in, Span order) {
  with_number(in.dtype, [&]<class S>(S) {
    const auto less = [](S a, S b) { return a < b || (is_nan(b) && !is_nan(a)); };
    parallel_for(rows.count, rows.width, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        const S* x = in.as<S>() + row * rows.width;
        auto* first = order.as<std::int64_t>() + row * rows.width;
        std::iota(first, first + rows.width, 0);
        std::stable_sort(first, first + rows.width, [&](std::int64_t a, std::int64_t b) {
          return descending ? less(x[b], x[a]) : less(x[a], x[b]);
        });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
