#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cpu {
namespace {

/// Checks every index, and then calls `work(table offset, picked offset, length)` for each run.
template <class F>
void each_pick(const IndexCall& call, F work) {
  const Axis axis = call.axis;
  const auto* indices = call.indices.as<std::int64_t>();
  const std::int64_t count = call.count * (call.per_element ? axis.outer * axis.inner : 1);
  for (std::int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= axis.length) {
      fail("{}: index {} is out of range for a size of {}", call.op, indices[i], axis.length);
    }
  }
  const std::int64_t run = call.per_element ? 1 : axis.inner;
  std::int64_t picked = 0;
  for (std::int64_t outer = 0; outer < axis.outer; ++outer) {
    for (std::int64_t i = 0; i < call.count; ++i) {
      for (std::int64_t inner = 0; inner < axis.inner; inner += run, picked += run) {
        const std::int64_t index = indices[call.per_element ? picked : i];
        work((outer * axis.length + index) * axis.inner + inner, picked, run);
      }
    }
  }
}

/// Adds to runs of a table. Every 256th addition to a run moves its sums into float64, so that the
/// error does not grow with the number of picks.
template <class S>
void add_picks(const IndexCall& call, const S* picked, S* table) {
  const auto add = [=](std::int64_t to, std::int64_t from, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) table[to + i] += picked[from + i];
  };
  if (std::is_integral_v<S> || call.count <= UINT8_MAX) return each_pick(call, add);

  const Axis axis = call.axis;
  std::vector<std::uint8_t> additions(axis.outer * axis.length *
                                      (call.per_element ? axis.inner : 1));
  std::unordered_map<std::int64_t, std::vector<double>> moved;
  each_pick(call, [&](std::int64_t to, std::int64_t from, std::int64_t length) {
    add(to, from, length);
    if (++additions[length == 1 ? to : to / length] != 0) return;
    std::vector<double>& sums = moved.try_emplace(to, length).first->second;
    for (std::int64_t i = 0; i < length; ++i) sums[i] += std::exchange(table[to + i], 0);
  });
  for (const auto& [to, sums] : moved) {
    for (std::size_t i = 0; i < sums.size(); ++i) table[to + i] += sums[i];
  }
}

}  // namespace

void CpuBackend::take(Stream /*stream*/, const IndexCall& call, Span table, Span picked) {
  with_element(table.dtype, [&]<class T>(T) {
    each_pick(call, [&](std::int64_t from, std::int64_t to, std::int64_t length) {
      std::copy_n(table.as<T>() + from, length, picked.as<T>() + to);
    });
  });
}

void CpuBackend::put_add(Stream /*stream*/, const IndexCall& call, Span picked, Span table) {
  with_number(table.dtype, [&]<class S>(S) { add_picks(call, picked.as<S>(), table.as<S>()); });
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
