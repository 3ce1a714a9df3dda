#include "shardgrad/runtime/ranks/membership.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/per_rank.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

struct Memberships {
  std::mutex mutex;
  std::vector<const Membership*> all;
};

Memberships& memberships() {
  // Never destroyed: a World in a static object may outlive any other static.
  static auto* const live = new Memberships;
  return *live;
}

template <class Test>
bool any_is(Test test) {
  const std::lock_guard lock(memberships().mutex);
  return std::any_of(memberships().all.begin(), memberships().all.end(), test);
}

}  // namespace

Membership::Membership(int rank, int size) : rank_(rank), size_(size) {
  const std::lock_guard lock(memberships().mutex);
  memberships().all.push_back(this);
}

Membership::~Membership() {
  const std::lock_guard lock(memberships().mutex);
  std::erase(memberships().all, this);
}

bool Membership::any() {
  return any_is([](const Membership*) { return true; });
}

bool Membership::among_others() {
  return any_is([](const Membership* one) { return one->size_ > 1; });
}

bool Membership::shards_anything() {
  return any_is([](const Membership* one) { return one->has_sharded.load(); });
}

bool Membership::leads() {
  return !any_is([](const Membership* one) { return one->rank_ != 0; });
}

bool Membership::on_another_thread() {
  return any_is([](const Membership* one) { return one->thread_ != std::this_thread::get_id(); });
}

void refuse_unsharded_step(const char* op, std::string_view tensor) {
  if (this_thread.per_rank || !Membership::among_others()) return;
  fail(
      "{}: {} trains but is not sharded, so the ranks' copies would drift apart; pass it to "
      "sg::shard, or if you mean that, hold an sg::PerRank",
      op, tensor);
}

}  // namespace shardgrad::detail

shardgrad::PerRank::PerRank() : meant_(detail::this_thread.per_rank, true) {}
