#include "shardgrad/kernels/cuda/launch.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class S>
struct Adam {
  S beta1, rest1, beta2, rest2, eps, step_size, correction, coupled_decay, decay_factor;
  const S* gradient;
  S* weight;
  S* mean;
  S* variance;

  __device__ void operator()(std::int64_t i) const {
    const S w = weight[i];
    const S g = gradient[i] + coupled_decay * w;
    const S m = beta1 * mean[i] + rest1 * g;
    const S v = beta2 * variance[i] + rest2 * g * g;
    mean[i] = m;
    variance[i] = v;
    weight[i] = w * decay_factor - step_size * m / (math::sqrt(v) * correction + eps);
  }
};

}  // namespace

void CudaBackend::adam(Stream stream, const AdamCoefficients& coefficients, std::int64_t count,
                       Span gradient, Span weight, Span mean, Span variance) {
  const AdamCoefficients& c = coefficients;
  with_real(weight.dtype, [&]<class S>(S) {
    launch(stream, count,
           Adam<S>{S(c.beta1), S(1 - c.beta1), S(c.beta2), S(1 - c.beta2), S(c.eps), S(c.step_size),
                   S(c.correction), S(c.coupled_decay), S(c.decay_factor), gradient.as<S>(),
                   weight.as<S>(), mean.as<S>(), variance.as<S>()});
  });
}

}  // namespace shardgrad::detail::cuda
