// Saving through hosts that write back whole pages.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "tests/support/scratch.h"

using namespace testing;

namespace {

std::atomic<bool> writes_pages = false;

}  // namespace

// Such a host also writes what it last saw of the page's start, which is zeros.
extern "C" [[gnu::visibility("default")]] ssize_t pwrite(
    int file, const void* bytes, size_t count,
    off_t offset) {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  if (writes_pages) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const std::vector<char> stale(offset % 4096);
    syscall(SYS_pwrite64, file, stale.data(), stale.size(), offset - std::ssize(stale));
  }
  return syscall(SYS_pwrite64, file, bytes, count, offset);
}

TEST_CASE("a save is whole even if a host overwrites its neighbour's part of a page", "[ranks]") {
  const SharedScratch folder;
  const sg::Parameters model{{"a", seeded(3000, 1)}, {"b", seeded(77, 2)}};
  sg::shard(model, world(), {.unit_bytes = 0});
  writes_pages = world().rank() > 0;
  sg::save(model, folder / "m");
  writes_pages = false;
  CHECK(distance(sg::read_tensors(folder / "m"), model) == 0);
}
