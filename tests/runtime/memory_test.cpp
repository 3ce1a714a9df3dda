// The caching allocator, and the views and pins through which its bytes are reached.

#include <numeric>
#include <thread>

#include "shardgrad/runtime/memory/arena.h"
#include "shardgrad/runtime/memory/pins.h"
#include "tests/support/testing.h"

using namespace sg::detail;

namespace {

using Values = std::vector<std::int64_t>;

Array counting(const sg::Dims& shape) {
  Array array = Array::empty("test", shape, sg::DType::Int64, sg::default_device());
  Values values(array.size());
  std::iota(values.begin(), values.end(), 0);
  upload(array, values.data());
  return array;
}

/// Where in the storage each element of a view lies, in row-major order.
Values places(const Array& view) {
  Values found{view.offset};
  for (std::size_t dim = 0; dim < view.rank(); ++dim) {
    Values longer;
    for (const std::int64_t start : found) {
      for (std::int64_t i = 0; i < view.shape[dim]; ++i) {
        longer.push_back(start + i * view.strides[dim]);
      }
    }
    found = longer;
  }
  return found;
}

}  // namespace

TEST_CASE("freed blocks are reused, and waste at most an eighth") {
  const std::size_t bytes = GENERATE(1, 64, 65, 1025, 100'001, 3'000'000);
  sg::empty_cache();
  const sg::MemoryStats before = sg::memory_stats();
  for (int i = 0; i < 3; ++i) {
    const Buffer buffer(sg::default_device(), bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64 == 0);
    CHECK(sg::memory_stats().allocated_bytes == before.allocated_bytes + bytes);
  }
  const sg::MemoryStats after = sg::memory_stats();
  CHECK(after.allocated_bytes == before.allocated_bytes);
  CHECK(after.system_allocations == before.system_allocations + 1);
  CHECK(after.reserved_bytes - before.reserved_bytes >= bytes);
  CHECK(after.reserved_bytes - before.reserved_bytes <= bytes + bytes / 8 + 63);
  sg::empty_cache();
  CHECK(sg::memory_stats().reserved_bytes == before.reserved_bytes);
}

TEST_CASE("the peak outlasts a buffer, which any thread may drop") {
  sg::reset_peak_memory();
  const std::size_t before = sg::memory_stats().allocated_bytes;
  Buffer buffer(sg::default_device(), 5000);
  std::thread([&] { buffer = {}; }).join();
  CHECK(sg::memory_stats().allocated_bytes == before);
  CHECK(sg::memory_stats().peak_allocated_bytes == before + 5000);
}

TEST_CASE("an allocation beyond the limit throws, and smaller ones go on") {
  sg::set_memory_limit(sg::memory_stats().allocated_bytes + 1000);
  CHECK_THROWS_AS(Buffer(sg::default_device(), 1001), sg::OutOfMemory);
  CHECK_NOTHROW(Buffer(sg::default_device(), 1000));
  sg::set_memory_limit({});
  CHECK_NOTHROW(Buffer(sg::default_device(), 1001));
  CHECK_THROWS_AS(Buffer(sg::default_device(), SIZE_MAX), sg::OutOfMemory);
}

TEST_CASE("views pick elements without moving them") {
  const Array array = counting({2, 3});
  CHECK(array.whole());
  CHECK(places(array.transposed(0, 1)) == Values{0, 3, 1, 4, 2, 5});
  CHECK(places(array.sliced(1, 0, 2, 2)) == Values{0, 2, 3, 5});
  CHECK(places(array.selected(1, 1)) == Values{1, 4});
  CHECK(places(array.selected(0, 1).expanded({2, 3})) == Values{3, 4, 5, 3, 4, 5});
  CHECK(array.selected(0, 1).expanded({2, 3}).repeats());
  CHECK(array.selected(0, 1).dense());
  CHECK_FALSE(array.selected(0, 1).whole());
  CHECK_FALSE(array.transposed(0, 1).dense());
}

TEST_CASE("a view takes another shape only if strides can express it") {
  const Array gapped = counting({2, 3, 8}).sliced(2, 1, 4);
  for (const sg::Dims& shape : {sg::Dims{6, 4}, sg::Dims{3, 2, 2, 2}, sg::Dims{1, 6, 1, 4}}) {
    const std::optional<Array> view = gapped.viewed(shape);
    REQUIRE(view.has_value());
    CHECK(places(*view) == places(gapped));
  }
  CHECK_FALSE(gapped.viewed({2, 12}).has_value());
  CHECK_FALSE(counting({2, 3}).transposed(0, 1).viewed(6).has_value());
}

TEST_CASE("only a pin for a write bumps the version") {
  const Array array = counting({2, 3});
  const std::uint64_t version = array.storage->version();
  Values row(3);
  download(row.data(), array.selected(0, 1));
  CHECK(row == Values{3, 4, 5});
  CHECK(array.storage->version() == version);
  upload(array.selected(0, 0), row.data());
  CHECK(array.storage->version() == version + 1);
}

TEST_CASE("a freed gap is used before untouched memory, even if that would fit more closely") {
  constexpr std::size_t kMiB = std::size_t{1} << 20;
  sg::detail::Arena arena;
  std::byte* large = arena.allocate(700 * kMiB);
  std::byte* last = arena.allocate(kMiB);
  arena.free(large, 700 * kMiB);
  CHECK(arena.allocate(kMiB) == large);
  CHECK(arena.touched() == 701 * kMiB);
  arena.free(large, kMiB);
  arena.free(last, kMiB);
  arena.trim();
}

TEST_CASE("the arena gives back pages from its gaps, and counts them again when they are used") {
  constexpr std::size_t kMiB = std::size_t{1} << 20;
  sg::detail::Arena arena;
  std::byte* gap = arena.allocate(40 * kMiB);
  std::byte* kept = arena.allocate(kMiB);
  arena.free(gap, 40 * kMiB);
  arena.shed(30 * kMiB);
  CHECK(arena.touched() == 29 * kMiB);
  CHECK(arena.allocate(40 * kMiB) == gap);
  CHECK(arena.touched() == 41 * kMiB);
  arena.free(gap, 40 * kMiB);
  arena.shed(0);
  arena.free(kept, kMiB);
  arena.trim();
  CHECK(arena.touched() == 0);
}

TEST_CASE("blocks that outgrow the gaps keep the cache within 1.15 times the peak", "[cpu]") {
  sg::empty_cache();
  sg::reset_peak_memory();
  std::vector<Buffer> blocks(20);
  for (Buffer& block : blocks) block = Buffer(sg::Device::cpu(), 20 << 20);
  for (int i = 0; i < 20; i += 2) blocks[i] = {};
  for (int i = 0; i < 20; i += 2) blocks[i] = Buffer(sg::Device::cpu(), 21 << 20);
  const sg::MemoryStats stats = sg::memory_stats();
  CHECK(stats.reserved_bytes <= 1.15 * stats.peak_allocated_bytes);
}

TEST_CASE("a kernel with more operands than pins hold is refused") {
  const Array array = counting(2);
  std::vector<Use> uses(Pins::kCapacity, reading(array));
  CHECK(Pins("test", uses)[Pins::kCapacity - 1] != nullptr);
  uses.push_back(reading(array));
  CHECK_ERROR(Pins("test", uses), "test: a kernel takes up to 12 operands, not 13");
}
