#pragma once

#include "shardgrad/autograd/ops/create.h"

/// Discrete Fourier transforms of any length.
///
///     const sg::Tensor k = sg::fft::rfftfreq(n, 1.0 / n);  // for n points on [0, 2π)
///     const sg::Tensor ik = sg::fft::complex(sg::zeros_like(k), k);
///     sg::Tensor slope = sg::fft::irfft(sg::fft::multiply(sg::fft::rfft(u), ik), {.n = n});
///
/// A complex tensor is a real one with a last dimension of 2, for the real and the imaginary part,
/// as PyTorch's `view_as_real` gives it. No `dim` counts that dimension, so −1 is the one before.
namespace shardgrad::fft {

/// Which direction is divided by the number of points.
enum class Norm : std::uint8_t {
  Backward,  ///< The inverse.
  Forward,   ///< The transform itself.
  Ortho,     ///< Both, by its square root.
};

/// Options of a transform along one dimension.
struct Options {
  /// The signal's length, to which the input is cut, or padded with zeros. By default it is the
  /// input's, and for `irfft` 2 × (that − 1).
  std::optional<std::int64_t> n{};
  std::int64_t dim = -1;       ///< Along which the signal lies.
  Norm norm = Norm::Backward;  ///< The scaling.
};

/// Options of a transform along several dimensions.
struct NdOptions {
  Dims s{};                    ///< The `n` of each, where −1 stands for the input's size.
  Dims dim{};                  ///< By default the last ones that `s` names, or else all.
  Norm norm = Norm::Backward;  ///< The scaling.
};

/// Σⱼ xⱼ exp(−2πi jk / n), from complex to complex.
Tensor fft(const Tensor& x, const Options& options = {});
/// The inverse of `fft`.
Tensor ifft(const Tensor& x, const Options& options = {});
/// The first n / 2 + 1 frequencies of a real signal. The rest are their conjugates.
Tensor rfft(const Tensor& x, const Options& options = {});
/// The inverse of `rfft`. For a signal of odd length, give `n`.
Tensor irfft(const Tensor& x, const Options& options = {});

/// `fft` along several dimensions.
Tensor fftn(const Tensor& x, const NdOptions& options = {});
/// The inverse of `fftn`.
Tensor ifftn(const Tensor& x, const NdOptions& options = {});
/// `rfft` along the last of several dimensions, and `fft` along the others.
Tensor rfftn(const Tensor& x, const NdOptions& options = {});
/// The inverse of `rfftn`.
Tensor irfftn(const Tensor& x, const NdOptions& options = {});

/// The frequency of each result of `fft`, in cycles a unit, for n points that are d apart.
Tensor fftfreq(std::int64_t n, double d = 1, const TensorOptions& options = {});
/// The same for `rfft`.
Tensor rfftfreq(std::int64_t n, double d = 1, const TensorOptions& options = {});

/// The complex tensor that has these parts, which broadcast.
Tensor complex(const Tensor& real, const Operand& imaginary = 0);
/// The elementwise product of two complex tensors, which broadcast.
Tensor multiply(const Tensor& a, const Tensor& b);
/// The complex conjugate.
Tensor conj(const Tensor& x);

}  // namespace shardgrad::fft
