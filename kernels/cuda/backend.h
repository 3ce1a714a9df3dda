#pragma once

#include "shardgrad/kernels/cuda/module.h"
#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail::cuda {

/// No kernel adds with atomics, and the shape of a launch depends on the operands' sizes alone.
/// That is what makes every run give the same bits.
class CudaBackend final : public Backend {
 public:
  const Traits& traits() const override;

  AttentionKernels& attention() override;
  ImageKernels& images() override;

  void map(Stream stream, const MapCall& call) override;
  void generate(Stream stream, const Recipe& recipe, std::int64_t first, std::int64_t count,
                Span out) override;
  void dropout(Stream stream, const Recipe& recipe, std::int64_t count, Span x, Total y) override;
  void rotate(Stream stream, const RotateCall& call) override;
  void matmul(Stream stream, const MatmulCall& call) override;

  bool affine(Stream stream, const AffineCall& call) override;

  void reduce(Stream stream, Reducer kind, Axis axis, Span in, Span out) override;
  void cumsum(Stream stream, Axis axis, bool reversed, Span in, Span out) override;
  void recur(Stream stream, Axis axis, bool reversed, Span factors, Span terms, Span y) override;
  void add_dot(Stream stream, std::int64_t count, Span a, Span b, Span total) override;

  void take(Stream stream, const IndexCall& call, Span table, Span picked) override;
  void put(Stream stream, const IndexCall& call, Joining joining, Span picked, Span table) override;
  void fourier(Stream stream, const FourierCall& call, Span in, Span out) override;
  void argsort(Stream stream, Rows rows, bool descending, Span in, Span order) override;

  void softmax(Stream stream, Rows rows, bool log, Span x, Span y) override;
  void cross_entropy(Stream stream, const CrossEntropyCall& call, Span losses) override;
  void run_rows(Stream stream, const RowCall& call) override;
  void norm_columns(Stream stream, Rows rows, const NormColumns& kernel) override;

  void copy(Stream stream, DType dtype, double factor, std::span<const CopyPart> parts) override;
  void adam(Stream stream, DType dtype, const AdamCoefficients& coefficients,
            std::span<const AdamPart> parts) override;
  void hash(Stream stream, std::span<const HashPart> parts) override;
};

/// Set once, when the module is loaded.
const Library& library();

/// Uninitialised elements for the kernels that are enqueued while this lives.
template <class T>
class Scratch {
 public:
  Scratch(Stream stream, std::int64_t count)
      : bytes_(library().allocate(stream.device, static_cast<std::size_t>(count) * sizeof(T))) {}

  T* data() const { return reinterpret_cast<T*>(bytes_.get()); }

 private:
  std::shared_ptr<std::byte> bytes_;
};

}  // namespace shardgrad::detail::cuda
