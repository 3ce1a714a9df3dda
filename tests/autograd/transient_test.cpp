#include "shardgrad/autograd/recompute/transient.h"

#include "tests/support/testing.h"

using namespace testing;

TEST_CASE("a transient result has elements only while it is pinned", "[cpu]") {
  static int calls = 0;
  calls = 0;
  const auto activation = [](std::span<const sg::Tensor> in) {
    if (++calls == 2) throw sg::OutOfMemory("no room");
    return sg::sin(in[0]);
  };
  const sg::Tensor x = seeded({1000}, 1).requires_grad_();
  const std::size_t before = sg::memory_stats().allocated_bytes;
  const sg::Tensor y =
      sg::detail::with_transient(activation, {x}, [](const sg::Tensor& h) { return h; });
  CHECK(sg::memory_stats().allocated_bytes == before);
  CHECK_ERROR(y.sum(), "no room");
  CHECK(distance(y * y, x.sin().square()) == 0);
  CHECK(calls == 3);
  CHECK_ERROR(y.detach().zero_(), "cannot be written");
  CHECK(sg::memory_stats().allocated_bytes == before);
}
