// Sets the CPU's float32 matmul beside those of OpenBLAS and oneDNN, on one thread.

#include <cblas.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <array>
#include <chrono>

#include "job/job.h"
#include "median.h"
#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/runtime/memory/allocator.h"

namespace samples {
namespace {

using sg::detail::cpu::Product;

struct Shape {
  const char* use;
  int m, n, k;
  bool a_transposed, b_transposed;
};

constexpr std::array kShapes{
    Shape{"a layer", 256, 3072, 768, false, false},
    Shape{"its input's gradient", 256, 768, 3072, false, true},
    Shape{"its weight's gradient", 768, 3072, 256, true, false},
    Shape{"an adapter", 512, 8, 576, false, true},
    Shape{"a small layer", 32, 100, 100, false, true},
    Shape{"a tile of attention", 64, 256, 64, false, true},
    Shape{"one token", 1, 1536, 576, false, true},
};

/// Memory that is aligned and paged as a tensor's is.
class Numbers {
 public:
  explicit Numbers(std::size_t count) : buffer_(sg::Device::cpu(), count * sizeof(float)) {
    std::fill_n(data(), count, 0.5F);
  }
  float* data() const { return reinterpret_cast<float*>(buffer_.data()); }

 private:
  sg::detail::Buffer buffer_;
};

void by_shardgrad(const Product<float>& x) { x.m == 1 ? row_gemm(x) : packed_gemm(x); }

void by_openblas(const Product<float>& x) {
  const auto order = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  if (x.m == 1) {
    return cblas_sgemv(CblasRowMajor, CblasNoTrans, x.n, x.k, 1, x.b.data, x.b.leading, x.a.data, 1,
                       0, x.c, 1);
  }
  cblas_sgemm(CblasRowMajor, order(x.a.transposed), order(x.b.transposed), x.m, x.n, x.k, 1,
              x.a.data, x.a.leading, x.b.data, x.b.leading, 0, x.c, x.c_leading);
}

void by_onednn(const Product<float>& x) {
  dnnl_sgemm(x.a.transposed ? 'T' : 'N', x.b.transposed ? 'T' : 'N', x.m, x.n, x.k, 1, x.a.data,
             x.a.leading, x.b.data, x.b.leading, 0, x.c, x.c_leading);
}

void compare(const Shape& s, const sg::World& world) {
  constexpr std::array kSides{by_shardgrad, by_openblas, by_onednn};
  // A large b is a weight, which a step finds in memory and not in the cache.
  const std::size_t size = std::size_t{1} * s.k * s.n;
  const std::size_t copies = size < 100'000 ? 1 : (std::size_t{1} << 26) / size;
  const Numbers a(std::size_t{1} * s.m * s.k), b(copies * size), c(std::size_t{1} * s.m * s.n);
  const double flops = 2.0 * s.m * s.n * s.k;
  const int calls = static_cast<int>(2e8 / flops) + 1;

  std::array<std::vector<double>, kSides.size()> rates;
  std::size_t next = 0;
  for (std::size_t turn = 0; turn < 21 * kSides.size(); ++turn) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      const float* weight = b.data() + next++ % copies * size;
      kSides[turn % kSides.size()]({s.m,
                                    s.n,
                                    s.k,
                                    1,
                                    {a.data(), s.a_transposed ? s.m : s.k, s.a_transposed},
                                    {weight, s.b_transposed ? s.k : s.n, s.b_transposed},
                                    false,
                                    c.data(),
                                    s.n});
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    rates[turn % kSides.size()].push_back(flops * calls / time.count());
  }
  say(world, "| {} | {}, {}, {} | {:.0f} | {:.0f} | {:.0f} |", s.use, s.m, s.n, s.k,
      median(rates[0]), median(rates[1]), median(rates[2]));
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Flags flags("Prints the GFLOP/s of shardgrad, OpenBLAS and oneDNN for some products.");
  openblas_set_num_threads(1);
  omp_set_num_threads(1);
  return samples::run_job(argc, argv, flags, [](auto& world) {
    for (const samples::Shape& shape : samples::kShapes) samples::compare(shape, world);
  });
}
