// Who polls communication, and when.

#include "shardgrad/runtime/ranks/progress.h"

#include <atomic>
#include <thread>

#include "tests/support/catch.h"

using namespace shardgrad::detail;

namespace {

struct Counted final : Background {
  void advance() override { ++polls; }
  bool needs_polling() const override { return true; }

  void await_poll() const {
    for (const int before = polls; polls == before;) std::this_thread::yield();
  }
  bool is_left_alone() const {
    const int before = polls;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return polls == before;
  }

  std::atomic<int> polls = 0;
};

}  // namespace

TEST_CASE("a poller works during a kernel, until that ends or it is recalled") {
  Counted background;
  const Progress progress(background, true);
  CHECK(background.is_left_alone());
  {
    const Computing kernel("op", "first");
    background.await_poll();
  }
  CHECK(background.is_left_alone());
  const Computing kernel("op", "second");
  background.await_poll();
  Progress::recall();
  CHECK(background.is_left_alone());
}
