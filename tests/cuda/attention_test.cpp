// The kernels of attention against the CPU's.

#include "shardgrad/kernels/interface/attention.h"

#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;

TEST_CASE("attention and its gradients, with heads apart or interleaved", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const bool interleaved = GENERATE(false, true);
  const Recipe dropout{.kind = Kind::Bernoulli, .key = {1, 2}, .a = 0.8, .b = 1.25};
  // Batch, heads, queries, keys, group, behind, ahead, scale.
  const AttentionShape shape = GENERATE_COPY(AttentionShape{2, 3, 9, 9, 1, 9, 0, 0.3},
                                             AttentionShape{3, 2, 1, 5, 1, 1, 5, 0.3},
                                             AttentionShape{3, 4, 7, 5, 2, 7, 0, 0.3},
                                             AttentionShape{1, 1, 4, 530, 1, 4, 530, 0.3, dropout},
                                             AttentionShape{2, 4, 130, 70, 2, 5, 2, 0.3, dropout});
  const std::int64_t width = GENERATE(8, 5);
  const auto like_q = [&] {
    return noise({shape.batch, shape.heads, shape.queries, width}, dtype);
  };
  const auto like_k = [&](DType of) {
    return noise({shape.batch, shape.heads / shape.group, shape.keys, width}, of);
  };
  const Array mask = interleaved ? integers({shape.batch, shape.keys}, 4, DType::Bool)
                                 : noise({shape.batch, shape.keys}, dtype);
  // The products of bfloat16 operands are rounded on the way, whatever they are summed in.
  const Arrays arrays{like_q(), like_k(dtype), like_k(dtype), like_q(), like_q(),
                      like_q(), like_k(dtype), like_k(dtype), mask};
  check(arrays, [&](const Arrays& a) {
    launch("test",
           {reading(a[0]), reading(a[1]), reading(a[2]), writing(a[3]), reading(a[4]),
            writing(a[5]), writing(a[6]), writing(a[7]), reading(a[8])},
           [&](const Launch& k) {
             const auto at = [&](std::size_t i) {
               const std::int64_t heads = a[i].shape[1];
               const std::int64_t head = a[i].shape[2] * width;
               return Heads{k[i], width, heads * head, interleaved ? width : head,
                            interleaved ? heads * width : width};
             };
             const AttentionCall call{shape, at(0), at(1), at(2), {k[8], shape.keys, shape.keys}};
             k.backend.attention().forward(k.stream, call, at(3));
             k.backend.attention().backward(k.stream, call, at(4), {at(5), at(6), at(7)});
           });
  });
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
