// Under AddressSanitizer, a stale pointer into an evicted unit is caught despite the cache.

#if defined(__SANITIZE_ADDRESS__)
#define SHARDGRAD_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SHARDGRAD_ADDRESS_SANITIZER
#endif
#endif

#ifdef SHARDGRAD_ADDRESS_SANITIZER

#include <sanitizer/asan_interface.h>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/memory/pins.h"
#include "tests/sharding/support/stage.h"

using namespace sg::detail;

TEST_CASE("an evicted buffer is poisoned", "[ranks]") {
  if (sg::default_device() != sg::Device::cpu()) return;
  const sg::Tensor weight = testing::seeded(500, 0);
  sg::shard({{"weight", weight}}, testing::world(), testing::with_budgets(0));
  std::byte* bytes = nullptr;
  {
    const Pins pins("test", {reading(array_of("test", weight))});
    bytes = pins[0];
    CHECK(__asan_region_is_poisoned(bytes, 500 * sizeof(double)) == nullptr);
  }
  CHECK(__asan_address_is_poisoned(bytes) == 1);
  CHECK(__asan_address_is_poisoned(bytes + 500 * sizeof(double) - 1) == 1);
}

#endif
