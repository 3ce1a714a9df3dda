// That the mocks' instructions are strict enough to be worth passing on.

#include "tests/cuda/gpu.h"
#include "tests/cuda/mocks/flawed_copies.h"

TEST_CASE("the mocks catch a cp.async that lacks its wait or a barrier", "[mocks]") {
  const auto wrong =
      testing::module_function<decltype(mocks_wrong_sums_with)>("mocks_wrong_sums_with");
  CHECK(wrong(MockCopyFlaw::None) == 0);
  CHECK(wrong(MockCopyFlaw::NoWait) > 0);
  CHECK(wrong(MockCopyFlaw::NoBarrierAfterWait) > 0);
  CHECK(wrong(MockCopyFlaw::NoBarrierBeforeCopy) > 0);
}
