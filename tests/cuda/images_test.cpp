// The kernels of images against the CPU's.

#include "shardgrad/kernels/interface/images.h"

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
  }
}

}  // namespace
