#include "shardgrad/kernels/cpu/special_functions.h"
// The kernels must see the vector functions.
#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/sums.h"
#include "shardgrad/kernels/portable/rows/curves.h"
#include "shardgrad/kernels/portable/rows/layer_norm.h"
#include "shardgrad/kernels/portable/rows/softmax.h"

namespace shardgrad::detail::cpu {
namespace {

/// A row that one thread sweeps.
template <class S>
struct SweptRow {
  std::int64_t index, width;

  static bool leads() { return true; }
  template <class Body>
  void each(Body body) const {
    sweep<S>(width, body);
  }
  template <class Terms>
  auto sums(Terms terms) const {
    return row_sums<S, std::tuple_size_v<decltype(terms(At<S, true>{}))>>(width, terms);
  }
};

template <class T, class Kernel>
[[gnu::flatten]] void run_some_rows(const Kernel& kernel, Range rows, std::int64_t width) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    run_row<T>(kernel, SweptRow<Computed<T>>{row, width});
  }
}

template <class T>
[[gnu::flatten]] void sum_strip(const NormColumns& kernel, Rows rows, Range strip) {
  using S = Computed<T>;
  ColumnSums<S> weights(strip.size());
  ColumnSums<S> biases(strip.size());
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const std::int64_t first = row * rows.width + strip.begin;
    const T* g = kernel.g.as<T>() + first;
    if (kernel.dweight.after.data != nullptr) {
      weights.add_row([g, terms = WeightTerms<T>(kernel, row, first)](auto at) {
        return terms(at, at.load(g));
      });
    }
    if (kernel.dbias.after.data != nullptr) biases.add_row([g](auto at) { return at.load(g); });
  }
  for (std::int64_t i = 0; i < strip.size(); ++i) {
    TotalFrom<S>(kernel.dweight, strip.begin + i).add_one(S(weights[i]));
    TotalFrom<S>(kernel.dbias, strip.begin + i).add_one(S(biases[i]));
  }
}

}  // namespace

void CpuBackend::run_rows(Stream /*stream*/, const RowCall& call) {
  with_one_of<BFloat16, float, double>(call.dtype, [&]<class T>(T) {
    parallel_for(call.rows.count, call.rows.width, [&](std::int64_t begin, std::int64_t end) {
      std::visit(
          [&](const auto& kernel) {
            run_some_rows<T>(kernel, {begin, end}, call.rows.width);
          },
          call.kernel);
    });
  });
}

void CpuBackend::norm_columns(Stream /*stream*/, Rows rows, const NormColumns& kernel) {
  with_one_of<BFloat16, float, double>(kernel.g.dtype, [&]<class T>(T) {
    // Each thread sums its own columns, so no result depends on the number of threads.
    parallel_for(rows.width, rows.count, [&](std::int64_t begin, std::int64_t end) {
      constexpr std::int64_t most = ColumnSums<Computed<T>>::kMostColumns;
      for (std::int64_t first = begin; first < end; first += most) {
        sum_strip<T>(kernel, rows, {first, std::min(first + most, end)});
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
