#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/lane_math.h"

namespace shardgrad::detail::cpu {

void CpuBackend::adam(Stream /*stream*/, DType dtype, const AdamCoefficients& coefficients,
                      std::span<const AdamPart> parts) {
  with_real(dtype, [&]<class S>(S) {
    for (const AdamPart& part : parts) {
      parallel_for(part.count, 1, [&](std::int64_t begin, std::int64_t end) {
        const auto c = coefficients;
        const S* gs = reinterpret_cast<const S*>(part.gradient) + begin;
        S* ws = reinterpret_cast<S*>(part.weight) + begin;
        S* ms = reinterpret_cast<S*>(part.mean) + begin;
        S* vs = reinterpret_cast<S*>(part.variance) + begin;
        // A moment that gets no gradient decays into subnormals, on which processors crawl.
        const auto flushed = [tiny = std::numeric_limits<S>::min() * 1024](auto x) {
          return x < tiny ? (x > -tiny ? decltype(x){} : x) : x;
        };
        sweep<S>(end - begin, [=](auto at) {
          const auto w = at.load(ws);
          const auto g = c.coupled_decay == 0 ? at.load(gs) : at.load(gs) + S(c.coupled_decay) * w;
          const auto m = flushed(S(c.beta1) * at.load(ms) + S(1 - c.beta1) * g);
          const auto v = S(c.beta2) * at.load(vs) + S(1 - c.beta2) * g * g;
          at.store(ms, m);
          at.store(vs, v);
          const auto scale = math::sqrt(v) * S(c.correction) + S(c.eps);
          at.store(ws, w * S(c.decay_factor) - S(c.step_size) * m / scale);
        });
      });
    }
  });
}

}  // namespace shardgrad::detail::cpu
