#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

thread_local Progress* latest = nullptr;

}  // namespace

Progress::Progress(Transport& transport)
    : transport_(transport), next_(std::exchange(latest, this)) {}

// Worlds may end in any order.
Progress::~Progress() {
  Progress** link = &latest;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link != nullptr) *link = next_;
}

void Progress::advance() {
  for (const Progress* one = latest; one != nullptr; one = one->next_) one->transport_.advance();
}

}  // namespace shardgrad::detail
