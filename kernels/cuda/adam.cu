#include "shardgrad/kernels/cuda/parts.cuh"

namespace shardgrad::detail::cuda {
namespace {

template <class S>
struct Adam {
  static constexpr bool kRounds = std::is_same_v<S, float>;
  static constexpr int N = kRounds ? kLanes<BFloat16> : kLanes<S>;
  S beta1, rest1, beta2, rest2, eps, step_size, correction, coupled_decay, decay_factor;

  static std::int64_t bytes(const AdamPart& part) {
    return 7 * bytes_of<S>(part.count) + bytes_of(part.count, {{part.rounded, DType::BFloat16}});
  }

  __device__ void operator()(const AdamPart& part, std::int64_t first, std::int64_t left) const {
    S* weight = reinterpret_cast<S*>(part.weight) + first;
    S* mean = reinterpret_cast<S*>(part.mean) + first;
    S* variance = reinterpret_cast<S*>(part.variance) + first;
    const auto gradient = load_pack<N>(reinterpret_cast<const S*>(part.gradient) + first, left);
    auto w = load_pack<N>(weight, left);
    auto m = load_pack<N>(mean, left);
    auto v = load_pack<N>(variance, left);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const S g = gradient[i] + coupled_decay * w[i];
      m[i] = beta1 * m[i] + rest1 * g;
      v[i] = beta2 * v[i] + rest2 * g * g;
      w[i] = w[i] * decay_factor - step_size * m[i] / (math::sqrt(v[i]) * correction + eps);
    }
    const auto new_weight = [&](int lane) { return w[lane]; };
    store_pack<N>(mean, left, [&](int lane) { return m[lane]; });
    store_pack<N>(variance, left, [&](int lane) { return v[lane]; });
    store_pack<N>(weight, left, new_weight);
    if constexpr (kRounds) {
      auto* rounded = reinterpret_cast<BFloat16*>(part.rounded);
      if (rounded != nullptr) store_pack<N>(rounded + first, left, new_weight);
    }
  }
};

}  // namespace

void CudaBackend::adam(Stream stream, DType dtype, const AdamCoefficients& coefficients,
                       std::span<const AdamPart> parts) {
  const AdamCoefficients& c = coefficients;
  with_real(dtype, [&]<class S>(S) {
    launch_parts(stream, parts,
                 Adam<S>{S(c.beta1), S(1 - c.beta1), S(c.beta2), S(1 - c.beta2), S(c.eps),
                         S(c.step_size), S(c.correction), S(c.coupled_decay), S(c.decay_factor)});
  });
}

}  // namespace shardgrad::detail::cuda
