// The kernels of attention against the CPU's.

#include "shardgrad/kernels/interface/attention.h"

#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;

/// Runs every kernel. With `interleaved` a position's heads lie together, the mask is bool, and the
/// results are added to something.
void check_kernels(const AttentionShape& shape, DType dtype, std::int64_t width, bool interleaved) {
  CAPTURE(shape.queries, shape.keys, dtype, width, interleaved);
  enum : std::uint8_t { Q, K, V, G, Mask, Out, Dq, Dk, Dv, Tangent, Dg, Ddq, Ddk, Ddv, Count };
  Arrays arrays;
  for (int i = 0; i < Count; ++i) {
    const bool by_key = i == K || i == V || i == Dk || i == Dv || i == Ddk || i == Ddv;
    arrays.push_back(noise({shape.batch, shape.heads / (by_key ? shape.group : 1),
                            by_key ? shape.keys : shape.queries, width},
                           dtype));
  }
  arrays[Mask] = interleaved ? integers({shape.batch, shape.keys}, 4, DType::Bool)
                             : noise({shape.batch, shape.keys}, dtype);
  check(arrays, [&](const Arrays& a) {
    const auto heads = [&](Span span, std::size_t like) {
      const std::int64_t count = a[like].shape[1];
      const std::int64_t head = a[like].shape[2] * width;
      return Heads{span, width, count * head, interleaved ? width : head,
                   interleaved ? count * width : width};
    };
    const auto total = [&](const Launch& k, std::size_t i, std::size_t like) {
      return HeadTotal{heads(k[i], like), interleaved ? k[like] : Span()};
    };
    const auto call = [&](const Launch& k) {
      return AttentionCall{shape,
                           heads(k[Q], Q),
                           heads(k[K], K),
                           heads(k[V], V),
                           {k[Mask], shape.keys, shape.keys},
                           heads(k[Out], Q)};
    };
    launch("test",
           {reading(a[Q]), reading(a[K]), reading(a[V]), reading(a[G]), reading(a[Mask]),
            writing(a[Out]), writing(a[Dq]), writing(a[Dk]), writing(a[Dv])},
           [&](const Launch& k) {
             k.backend.attention().forward(k.stream, call(k));
             k.backend.attention().backward(k.stream, call(k), heads(k[G], G),
                                            {total(k, 6, Q), total(k, 7, K), total(k, 8, V)});
           });
    launch("test",
           {reading(a[Q]), reading(a[K]), reading(a[V]), reading(a[G]), reading(a[Mask]),
            reading(a[Out]), writing(a[Ddq]), writing(a[Ddk]), writing(a[Ddv]), writing(a[Dg]),
            writing(a[Tangent])},
           [&](const Launch& k) {
             const HeadTangents steps{heads(k[G], G), heads(k[V], V), heads(k[K], K)};
             k.backend.attention().double_backward(k.stream, call(k), heads(k[G], G), steps,
                                                   {total(k, 6, Q), total(k, 7, K), total(k, 8, V)},
                                                   total(k, 9, G));
             k.backend.attention().tangent(k.stream, call(k), steps, total(k, 10, G));
           });
  });
}

const Recipe kDropout{.kind = Kind::Bernoulli, .key = {1, 2}, .a = 0.8, .b = 1.25};

TEST_CASE("attention, its tangent and two derivatives, with heads apart or interleaved",
          "[cublas]") {
  // Batch, heads, queries, keys, group, behind, ahead, scale.
  const AttentionShape shape =
      GENERATE(AttentionShape{2, 3, 9, 9, 1, 9, 0, 0.3}, AttentionShape{3, 2, 1, 5, 1, 1, 5, 0.3},
               AttentionShape{3, 4, 7, 5, 2, 7, 0, 0.3},
               AttentionShape{1, 1, 4, 530, 1, 4, 530, 0.3, kDropout},
               AttentionShape{1, 4, 130, 70, 2, 5, 2, 0.3, kDropout});
  const DType dtype = GENERATE(floating());
  check_kernels(shape, dtype, 8, true);
  check_kernels(shape, dtype, 5, false);
}

TEST_CASE("bfloat16 attention on either side of each kernel's width", "[cublas]") {
  const std::int64_t width = GENERATE(64, 65, 128, 129);
  check_kernels({1, 2, 67, 35, 2, 67, 3, 0.1, kDropout}, DType::BFloat16, width, width % 2 == 0);
}

TEST_CASE("attention's queries may be the last 20 of 150 positions, with a window", "[cublas]") {
  check_kernels({1, 1, 20, 150, 1, 30 - 130, 130, 0.3}, GENERATE(floating()), 8, false);
}

TEST_CASE("a block of attention's dropout factors") {
  const AttentionShape shape{2, 3, 9, 11, 1, 9, 11, 1, {.kind = Kind::Bernoulli, .a = 0.5, .b = 2}};
  check({noise({4, 5, 7}, GENERATE(DType::Float32, DType::Float64))}, [&](const Arrays& a) {
    launch("test", {writing(a[0])}, [&](const Launch& k) {
      k.backend.attention().dropout(k.stream, shape, {{1, 5}, {2, 7}, {3, 10}}, k[0]);
    });
  });
}

}  // namespace
