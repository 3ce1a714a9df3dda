// The kernels of images against the CPU's.

#include "shardgrad/kernels/interface/images.h"

#include "shardgrad/kernels/calls/batch_norm.h"
#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;

TEST_CASE("windows are unfolded, folded and pooled") {
  const DType dtype = GENERATE(floating());
  Window window{2, 3, {{{4, 2, 2, 0, 1, 2}, {9, 3, 2, 1, 1, 5}, {11, 2, 1, 2, 3, 12}}}};
  const Dims images{2, 3, window.pixels()};
  const Dims columns{3, window.taps(), 2, window.positions()};
  check({noise(images, dtype), noise(columns, dtype)}, [&](const Arrays& a) {
    launch("test", {reading(a[0]), writing(a[1])},
           [&](const Launch& k) { k.backend.images().unfold(k.stream, window, k[0], k[1]); });
  });
  check({noise(images, widened(dtype)), noise(columns, widened(dtype))}, [&](const Arrays& a) {
    launch("test", {reading(a[1]), writing(a[0])},
           [&](const Launch& k) { k.backend.images().fold(k.stream, window, k[0], k[1]); });
  });
  window.sides[2] = {11, 2, 1, 1, 1, 12};
  const Dims pooled{2, 3, window.positions()};
  for (const Pooling& pooling : {Pooling{window}, Pooling{window, true}}) {
    const auto check_pool = [&](Pooler kind, const Array& in, const Array& out) {
      check({in, out}, [&](const Arrays& a) {
        launch("test", {reading(a[0]), writing(a[1])}, [&](const Launch& k) {
          k.backend.images().pool(k.stream, kind, pooling, k[0], k[1]);
        });
      });
    };
    check_pool(Pooler::Largest, noise(images, dtype), noise(pooled, DType::Int64));
    check_pool(Pooler::Mean, noise(images, dtype), noise(pooled, dtype));
    check_pool(Pooler::Shares, noise(pooled, dtype), noise(images, dtype));
    check({noise(images, dtype), noise(pooled, DType::Int64), noise(pooled, dtype)},
          [&](const Arrays& a) {
            launch("test", {reading(a[0]), writing(a[1])}, [&](const Launch& k) {
              k.backend.images().pool(k.stream, Pooler::Largest, pooling, k[0], k[1]);
            });
            launch("test", {reading(a[1]), reading(a[2]), reading(a[0]), writing(a[0])},
                   [&](const Launch& k) {
                     k.backend.images().unpool(k.stream, pooling, k[0], k[1], k.total(2));
                   });
          });
  }
}

TEST_CASE("batch norm and its two derivatives") {
  const DType dtype = GENERATE(floating());
  // No planes, short ones, ones that end within a pack, and long ones that several blocks share.
  const Dims shape = GENERATE(Dims{300, 37}, Dims{5, 9, 3}, Dims{9, 3, 49}, Dims{3, 2, 6001});
  const std::int64_t channels = shape[1];
  Arrays arrays;
  for (int i = 0; i < 7; ++i) arrays.push_back(noise(shape, dtype));
  for (int i = 0; i < 8; ++i) arrays.push_back(noise(channels, dtype));
  arrays.push_back(integers(1, 5));
  check(arrays, [&](const Arrays& a) {
    const auto count = static_cast<double>(a[0].size()) / static_cast<double>(channels);
    BatchNormPass pass{.count = count, .eps = 1e-5, .x = a[0], .weight = a[7], .bias = a[8]};
    pass.statistics =
        Array::empty("test", {channels, BatchNormCall::kStatistics}, DType::Float64, a[0].device());
    pass.sum();
    pass.finish({{{{}, a[3]}}});
    follow_batch({channels, count, 0, true, {}, {}, {}, {}}, pass.statistics, a[13], a[14], a[15]);
    pass.order = 1;
    pass.g = a[1];
    pass.sum();
    pass.finish({{{a[4], a[4]}}}, a[10], a[11]);
    pass.order = 2;
    pass.a = a[2];
    pass.u = a[9];
    pass.sum();
    pass.finish({{{{}, a[5]}, {a[6], a[6]}}}, a[12]);
  });
}

TEST_CASE("each order of batch norm is two passes, and the host never waits", "[mocks]") {
  nn::BatchNorm2d norm(8, {.momentum = {}});
  norm.to(last_gpu());
  const Tensor x = randn({4, 8, 32, 32}, {.device = last_gpu()}).requires_grad_();
  const Tensor g = randn_like(x).requires_grad_();
  const auto passes_of = [&](const auto& work) {
    for (int i = 0; i < 2; ++i) work();  // fills the allocator's cache
    const std::int64_t waits = mock_counts().host_waits;
    CHECK(launches_of(work) <= 4);
    CHECK(mock_counts().host_waits == waits);
    return passes_over(x, work);
  };
  Tensor y;
  Tensor dx;
  CHECK(passes_of([&] { y = norm(x); }) == 3);
  CHECK(passes_of([&] { dx = grad(y, {x}, {.grad_outputs = {g}, .create_graph = true})[0]; }) == 5);
  CHECK(passes_of([&] { grad(dx, {x, g}, {.grad_outputs = {x}, .retain_graph = true}); }) == 8);
}

}  // namespace
