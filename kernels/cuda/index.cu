#include "shardgrad/kernels/cuda/sort.cuh"
#include "shardgrad/kernels/portable/joining.h"

namespace shardgrad::detail::cuda {
namespace {

/// Tells which element of the table each picked element is.
struct Picks {
  Bounds bounds;
  std::int64_t count, inner;
  bool per_outer, per_element;
  const std::int64_t* indices;

  /// Negative if the index is out of range.
  __device__ std::int64_t source_of(std::int64_t picked) const {
    const std::int64_t row = picked / inner;
    const std::int64_t index = indices[per_element ? picked : per_outer ? row : row % count];
    return bounds.admit(index) ? (row / count * bounds.length + index) * inner + picked % inner
                               : -1;
  }
};

template <class Word>
struct Take {
  Picks picks;
  const Word* table;
  Word* picked;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t source = picks.source_of(i);
    picked[i] = source < 0 ? Word{} : table[source];
  }
};

struct ListTargets {
  Picks picks;
  Entry* entries;

  __device__ void operator()(std::int64_t i) const { entries[i] = {picks.source_of(i), i}; }
};

/// The picks are sorted by their targets, and the first of each run joins the whole run. So the
/// order of the additions is fixed, as it would not be with atomics.
template <Joining kHow, class T>
struct JoinRuns {
  Axis table_axis;
  std::int64_t count;
  const Entry* entries;
  const T* picked;
  T* table;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t inner = table_axis.inner;
    const std::int64_t column = i % inner;
    const std::int64_t first = i / inner % count;
    const std::int64_t outer = i / inner / count;
    const std::int64_t target = entries[first].key;
    if (target < 0 || (first > 0 && entries[first - 1].key == target)) return;
    T& total = table[(outer * table_axis.length + target) * inner + column];
    Running<T> sum = widen(total);
    for (std::int64_t j = first; j < count && entries[j].key == target; ++j) {
      sum = joined<kHow, Running<T>>(
          sum, widen(picked[(outer * count + entries[j].position) * inner + column]));
    }
    total = convert<T>(sum);
  }
};

Picks picks_of(Stream stream, const IndexCall& call) {
  return {Bounds(stream, call.op, call.axis.length),
          call.count,
          call.axis.inner,
          call.per_outer,
          call.per_element,
          call.indices.as<std::int64_t>()};
}

std::int64_t index_count(const IndexCall& call) {
  return (call.per_outer ? call.axis.outer : 1) * call.count *
         (call.per_element ? call.axis.inner : 1);
}

/// The most elements of the table that the picks can name.
std::int64_t most_picked(const IndexCall& call) {
  return call.axis.outer * std::min(call.count, call.axis.length) * call.axis.inner;
}

}  // namespace

void CudaBackend::take(Stream stream, const IndexCall& call, Span table, Span picked) {
  Picks picks = picks_of(stream, call);
  // An index that names a whole row moves it in the widest words that its alignment allows.
  const std::size_t row_bytes = static_cast<std::size_t>(picks.inner) * element_size(table.dtype);
  const std::size_t alignment = row_bytes | reinterpret_cast<std::uintptr_t>(table.data) |
                                reinterpret_cast<std::uintptr_t>(picked.data);
  const std::int64_t size = call.axis.outer * call.count * call.axis.inner;
  const Cost cost{bytes_of(most_picked(call), {table}) + bytes_of(size, {picked}) +
                  bytes_of(index_count(call), {call.indices})};
  const auto copy = [&]<class Word>(Word) {
    picks.inner = static_cast<std::int64_t>(row_bytes / sizeof(Word));
    launch(stream, call.axis.outer * call.count * picks.inner, cost,
           Take<Word>{picks, table.as<Word>(), picked.as<Word>()});
  };
  if (!call.per_element && alignment % sizeof(uint4) == 0) return copy(uint4{});
  with_element(table.dtype, copy);
}

void CudaBackend::put(Stream stream, const IndexCall& call, Joining joining, Span picked,
                      Span table) {
  const std::int64_t size = call.axis.outer * call.count * call.axis.inner;
  // The indices are sorted once for all that shares them, and the rest of the table counts as flat.
  Picks picks = picks_of(stream, call);
  if (!call.per_element) picks.inner = 1;
  const Axis axis = call.per_outer ? Axis{1, 1, call.per_element ? 1 : call.axis.inner} : call.axis;
  const std::int64_t count = index_count(call);

  const Scratch<Entry> entries(stream, count);
  launch(stream, count, {bytes_of(count, {call.indices}) + bytes_of<Entry>(count)},
         ListTargets{picks, entries.data()});
  sort_rows(stream, {1, count}, entries.data());
  with_numeric(table.dtype, [&]<class T>(T) {
    with_joining(joining, [&]<Joining kHow>() {
      launch(stream, size,
             {bytes_of(size, {picked}) + bytes_of(most_picked(call), {table, table}) +
              bytes_of<Entry>(count)},
             JoinRuns<kHow, T>{axis, count, entries.data(), picked.as<T>(), table.as<T>()});
    });
  });
}

}  // namespace shardgrad::detail::cuda
