#include "shardgrad/kernels/cpu/onednn.h"

#ifdef SHARDGRAD_HAS_ONEDNN

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "shardgrad/kernels/cpu/parallel.h"
#include "shardgrad/runtime/error.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cpu::onednn {
namespace {

// Its other builds have threads that could not be kept to one.
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ || \
    (DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP && defined(_OPENMP))
constexpr bool kStaysOnThread = true;
#else
constexpr bool kStaysOnThread = false;
#endif

template <class T>
dnnl::memory described(const dnnl::engine& engine, Matrix<T> x, std::int64_t rows,
                       std::int64_t columns) {
  using Type = dnnl::memory::data_type;
  using Pair = dnnl::memory::dims;
  const dnnl::memory::desc layout(Pair{rows, columns},
                                  std::is_same_v<T, float> ? Type::f32 : Type::bf16,
                                  x.transposed ? Pair{1, x.leading} : Pair{x.leading, 1});
  return {layout, engine, const_cast<T*>(x.data)};
}

template <class T>
bool multiply(const Product<T>& x) {
  // Never destroyed, since a static object's destructor may multiply.
  static const dnnl::engine& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const dnnl::memory a = described(engine, x.a, x.m, x.k);
  const dnnl::memory b = described(engine, x.b, x.k, x.n);
  const dnnl::memory c = described(engine, Matrix<float>{x.c, x.c_leading}, x.m, x.n);
  dnnl::post_ops afterwards;
  if (x.accumulate) afterwards.append_sum();
  dnnl::primitive_attr options;
  options.set_post_ops(afterwards);

  constexpr bool may_be_empty = true;
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, a.get_desc(), b.get_desc(), c.get_desc(), options,
                                          may_be_empty);
#else
  const dnnl::matmul::desc operands(a.get_desc(), b.get_desc(), c.get_desc());
  const dnnl::matmul::primitive_desc plan(operands, options, engine, may_be_empty);
#endif
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return false;
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
  stream.wait();
  return true;
}

}  // namespace

// Without the instructions it would imitate them, which is slower than float32.
bool suits() {
  constexpr unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
  static const bool answer = kStaysOnThread && (dnnl_get_effective_cpu_isa() & wanted) == wanted;
  return answer;
}

template <class T>
bool gemm(const Product<T>& x) {
  // Several of its releases give wrong results for a side of 1, or for a k that leaves one of AMX's
  // tiles part empty. So it gets only whole tiles, and our own kernel adds the rest.
  constexpr std::int64_t tile = 32;
  if (x.alpha != 1 || std::min({x.m, x.n, x.k}) < tile) return false;
  Product<T> tiles = x;
  tiles.k = x.k / tile * tile;
  bool done = false;
  try {
    with_one_openmp_thread([&] { done = multiply(tiles); });
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw OutOfMemory("matmul: oneDNN is out of memory");
    fail("matmul: oneDNN {}", error.what());
  }
  if (done && tiles.k < x.k) {
    packed_gemm<T>({x.m, x.n, x.k - tiles.k, 1, x.a.from(0, tiles.k), x.b.from(tiles.k, 0), true,
                    x.c, x.c_leading});
  }
  return done;
}

#else

namespace shardgrad::detail::cpu::onednn {

bool suits() { return false; }

template <class T>
bool gemm(const Product<T>& /*x*/) {
  return false;
}

#endif

template bool gemm(const Product<BFloat16>&);
template bool gemm(const Product<float>&);

}  // namespace shardgrad::detail::cpu::onednn
