// cuFFT neither scales nor takes a batch of two dimensions, so kernels before and after it do that.

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/cuda/cufft_plans.h"
#include "shardgrad/kernels/cuda/launch.cuh"

namespace shardgrad::detail::cuda {
namespace {

/// Copies between [outer, length, inner, parts] and rows of [outer, inner, length, parts].
template <class T>
struct CopySignals {
  FourierCall call;
  bool to_rows, is_spectrum;
  const T* from;
  T* to;

  __host__ __device__ std::int64_t parts() const { return is_spectrum ? 2 : 1; }
  __host__ __device__ std::int64_t length() const {
    return is_spectrum ? call.frequencies() : call.axis.length;
  }
  std::int64_t size() const { return call.axis.outer * call.axis.inner * length() * parts(); }

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t part = i % parts(), k = i / parts() % length(), row = i / parts() / length();
    const std::int64_t inner = call.axis.inner;
    const std::int64_t apart =
        ((row / inner * length() + k) * inner + row % inner) * parts() + part;
    T value = from[to_rows ? apart : i];
    if (is_spectrum &&
        call.kind == (to_rows ? FourierCall::Kind::ToReal : FourierCall::Kind::FromReal)) {
      const bool edge = k == 0 || 2 * k == call.axis.length;
      value = !edge ? value * static_cast<T>(call.inside) : part == 0 ? value : T{0};
    }
    to[to_rows ? i : apart] = to_rows ? value * static_cast<T>(call.scale) : value;
  }
};

}  // namespace

void CudaBackend::fourier(Stream stream, const FourierCall& call, Span in, Span out) {
  with_real(in.dtype, [&]<class T>(T) {
    CopySignals<T> before{call, true, call.kind != FourierCall::Kind::FromReal, in.as<T>(),
                          nullptr};
    CopySignals<T> after{call, false, call.kind != FourierCall::Kind::ToReal, nullptr, out.as<T>()};
    const auto span_of = [&](T* data) {
      return Span{reinterpret_cast<std::byte*>(data), in.dtype};
    };

    const Scratch<T> rows(stream, before.size());
    before.to = rows.data();
    launch(stream, before.size(), {bytes_of<T>(2 * before.size())}, before);
    if (call.axis.inner == 1 && (call.kind != FourierCall::Kind::FromReal || call.inside == 1)) {
      return transform_rows(stream, call, span_of(rows.data()), out);
    }
    const Scratch<T> results(stream, after.size());
    transform_rows(stream, call, span_of(rows.data()), span_of(results.data()));
    after.from = results.data();
    launch(stream, after.size(), {bytes_of<T>(2 * after.size())}, after);
  });
}

}  // namespace shardgrad::detail::cuda
