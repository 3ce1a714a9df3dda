// Each transform is a chain of those along one dimension. One of these is linear, and its transpose
// is another.

#include "shardgrad/autograd/ops/fft.h"

#include <cmath>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::fft {

using namespace detail;

namespace {

using Kind = FourierCall::Kind;

struct Transform {
  const char* op;
  std::size_t dim;
  std::int64_t length;
  Kind kind;
  double scale;
  double inside = 1;

  /// A half spectrum's inner frequencies count twice on the way to a signal.
  Transform transposed() const {
    constexpr std::array kOpposites{Kind::Inverse, Kind::Forward, Kind::ToReal, Kind::FromReal};
    const double factor = kind == Kind::FromReal ? 0.5 : kind == Kind::ToReal ? 2 : 1;
    return {op, dim, length, kOpposites[static_cast<int>(kind)], scale, inside * factor};
  }
};

Tensor transformed(const Transform& t, const Tensor& x) {
  const Array& in = array_of(t.op, x);
  Dims shape = subshape(in.shape, 0, in.rank() - (t.kind == Kind::FromReal ? 0 : 1));
  shape[t.dim] = t.length;
  const FourierCall call{t.op, t.kind, axis_of(shape, t.dim), t.scale, t.inside};
  if (t.kind == Kind::FromReal) shape[t.dim] = call.frequencies();
  if (t.kind != Kind::ToReal) shape.push_back(2);

  Array out = Array::empty(t.op, shape, in.dtype(), in.device());
  launch(t.op, {reading(in), writing(out)},
         [&](const Launch& k) { k.backend.fourier(k.stream, call, k[0], k[1]); });
  return record(
      t.op, std::move(out), {x}, {},
      [t](NodeContext& c) { c.give(0, transformed(t.transposed(), c.cotangent())); },
      {Footprint::leading(t.dim), [&](const Tensor& tangent) { return transformed(t, tangent); }});
}

/// The shape of a complex tensor, without its pairs.
Dims complex_shape(const char* op, const Tensor& x) {
  const Dims& shape = floating_array_of(op, x).shape;
  if (shape.empty() || shape.back() != 2) {
    fail("{}: {} is not complex, which needs a last dimension of 2; see fft::complex", op, shape);
  }
  return subshape(shape, 0, shape.size() - 1);
}

/// x, cut or padded with zeros to that size.
Tensor with_size(const Tensor& x, std::size_t dim, std::int64_t size) {
  const std::int64_t more = size - x.shape()[dim];
  if (more <= 0) return more == 0 ? x : slice(x, static_cast<std::int64_t>(dim), 0, size);
  std::vector<std::int64_t> widths(2 * (x.shape().size() - dim));
  widths.back() = more;
  return pad(x, widths);
}

/// The transforms along each dimension, in the order in which they run.
std::vector<Transform> chain_of(const char* op, Kind kind, const Dims& shape,
                                const NdOptions& options) {
  const Dims& sizes = options.s;
  Dims dims = options.dim;
  for (std::size_t i = sizes.empty() ? shape.size() : sizes.size(); options.dim.empty() && i > 0;
       --i) {
    dims.push_back(-static_cast<std::int64_t>(i));
  }
  if (shape.empty()) fail("{}: a single number has no dimension to transform", op);
  if (!sizes.empty() && sizes.size() != dims.size()) {
    fail("{}: the lengths {} are not one for each of the dimensions {}", op, sizes, dims);
  }
  checked_dims(op, dims, shape);

  const bool inverse = kind == Kind::Inverse || kind == Kind::ToReal;
  const double power = options.norm == Norm::Ortho                   ? 0.5
                       : (options.norm == Norm::Backward) == inverse ? 1
                                                                     : 0;
  std::vector<Transform> chain;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const std::size_t dim = checked_dim(op, dims[i], shape);
    const Kind own = i + 1 == dims.size() ? kind : inverse ? Kind::Inverse : Kind::Forward;
    const std::int64_t usual = own == Kind::ToReal ? 2 * (shape[dim] - 1) : shape[dim];
    const std::int64_t n = sizes.empty() || sizes[i] == -1 ? usual : sizes[i];
    if (n < 1) {
      fail("{}: a signal along dimension {} of {} cannot have {} points", op, dim, shape, n);
    }
    chain.insert(inverse ? chain.end() : chain.begin(),
                 {op, dim, n, own, std::pow(static_cast<double>(n), -power)});
  }
  return chain;
}

Tensor along_several(const char* op, Kind kind, const Tensor& x, const NdOptions& options) {
  Dims shape = kind == Kind::FromReal ? floating_array_of(op, x).shape : complex_shape(op, x);
  checked_new_dim(op, -1, shape);
  const std::vector<Transform> chain = chain_of(op, kind, shape, options);
  for (const Transform& t : chain) shape[t.dim] = t.length;
  checked_count(op, shape);
  return in_float32(op, x, [&](Tensor y) {
    for (const Transform& t : chain) {
      y = transformed(t, with_size(y, t.dim, t.kind == Kind::ToReal ? t.length / 2 + 1 : t.length));
    }
    return y;
  });
}

Tensor along_one(const char* op, Kind kind, const Tensor& x, const Options& options) {
  if (options.n.value_or(1) < 1) fail("{}: a signal cannot have {} points", op, *options.n);
  return along_several(op, kind, x, {options.n.value_or(-1), options.dim, options.norm});
}

Tensor frequencies(const char* op, std::int64_t n, double d, bool halved,
                   const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype());
  if (n < 1 || !is_floating(dtype)) {
    fail("{}: there are no {} frequencies of {} points", op, dtype, n);
  }
  Tensor k = arange(halved ? n / 2 + 1 : n, {DType::Float64, options.device});
  if (!halved) k = where(2 * k < n, k, k - n);
  return to(k / (static_cast<double>(n) * d), dtype).requires_grad_(options.requires_grad);
}

}  // namespace

Tensor fft(const Tensor& x, const Options& options) {
  return along_one("fft::fft", Kind::Forward, x, options);
}

Tensor ifft(const Tensor& x, const Options& options) {
  return along_one("fft::ifft", Kind::Inverse, x, options);
}

Tensor rfft(const Tensor& x, const Options& options) {
  return along_one("fft::rfft", Kind::FromReal, x, options);
}

Tensor irfft(const Tensor& x, const Options& options) {
  return along_one("fft::irfft", Kind::ToReal, x, options);
}

Tensor fftn(const Tensor& x, const NdOptions& options) {
  return along_several("fft::fftn", Kind::Forward, x, options);
}

Tensor ifftn(const Tensor& x, const NdOptions& options) {
  return along_several("fft::ifftn", Kind::Inverse, x, options);
}

Tensor rfftn(const Tensor& x, const NdOptions& options) {
  return along_several("fft::rfftn", Kind::FromReal, x, options);
}

Tensor irfftn(const Tensor& x, const NdOptions& options) {
  return along_several("fft::irfftn", Kind::ToReal, x, options);
}

Tensor fftfreq(std::int64_t n, double d, const TensorOptions& options) {
  return frequencies("fft::fftfreq", n, d, false, options);
}

Tensor rfftfreq(std::int64_t n, double d, const TensorOptions& options) {
  return frequencies("fft::rfftfreq", n, d, true, options);
}

Tensor complex(const Tensor& real, const Operand& imaginary) {
  constexpr const char* op = "fft::complex";
  const Array& array = floating_array_of(op, real);
  const std::optional<Scalar>& number = TensorAccess::number(imaginary);
  const Tensor other = number ? repeated(*number, real) : TensorAccess::tensor(imaginary);
  const Dims shape = broadcast_shapes(op, array.shape, floating_array_of(op, other).shape);
  checked_new_dim(op, -1, shape);
  return stack({expand(real, shape), expand(other, shape)}, -1);
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  constexpr const char* op = "fft::multiply";
  broadcast_shapes(op, complex_shape(op, a), complex_shape(op, b));
  const Tensor x = widened(op, a), y = widened(op, b);
  const Tensor p = select(x, -1, 0), q = select(x, -1, 1), r = select(y, -1, 0),
               s = select(y, -1, 1);
  return to(complex(p * r - q * s, p * s + q * r), promote(a.dtype(), b.dtype()));
}

Tensor conj(const Tensor& x) {
  complex_shape("fft::conj", x);
  return complex(select(x, -1, 0), -select(x, -1, 1));
}

}  // namespace shardgrad::fft
