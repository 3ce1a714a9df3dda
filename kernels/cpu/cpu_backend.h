#pragma once

#include "shardgrad/kernels/cpu/parallel.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/kernels/interface/dispatch.h"

namespace shardgrad::detail::cpu {

/// The kernels of the host's processor, each defined in the file of its family.
class CpuBackend final : public Backend {
 public:
  const Traits& traits() const override;
  AttentionKernels& attention() override;
  ImageKernels& images() override;

  void map(Stream, const MapCall& call) override;
  void generate(Stream, const Recipe& recipe, std::int64_t first, std::int64_t count,
                Span out) override;
  void dropout(Stream, const Recipe& recipe, std::int64_t count, Span x, Total y) override;
  void rotate(Stream, const RotateCall& call) override;
  void matmul(Stream, const MatmulCall& call) override;
  void reduce(Stream, Reducer kind, Axis axis, Span in, Span out) override;
  void cumsum(Stream, Axis axis, bool reversed, Span in, Span out) override;
  void recur(Stream, Axis axis, bool reversed, Span factors, Span terms, Span y) override;
  void add_dot(Stream, std::int64_t count, Span a, Span b, Span total) override;
  void hash(Stream, std::span<const HashPart> parts) override;
  void take(Stream, const IndexCall& call, Span table, Span picked) override;
  void put(Stream, const IndexCall& call, Joining joining, Span picked, Span table) override;
  void fourier(Stream, const FourierCall& call, Span in, Span out) override;
  void argsort(Stream, Rows rows, bool descending, Span in, Span order) override;
  void softmax(Stream, Rows rows, bool log, Span x, Span y) override;
  void cross_entropy(Stream, const CrossEntropyCall& call, Span losses) override;
  void run_rows(Stream, const RowCall& call) override;
  void norm_columns(Stream, Rows rows, const NormColumns& kernel) override;
  void adam(Stream, DType dtype, const AdamCoefficients& coefficients,
            std::span<const AdamPart> parts) override;
};

/// Calls `work(zero, row)` for each row, with a zero of the C++ type of float32 or float64.
template <class F>
void each_row(DType dtype, Rows rows, F work) {
  with_real(dtype, [&](auto zero) {
    parallel_for(rows.count, rows.width, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) work(zero, row);
    });
  });
}

}  // namespace shardgrad::detail::cpu
