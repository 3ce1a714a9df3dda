#include "shardgrad/runtime/ranks/progress.h"

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/ranks/poller.h"

namespace shardgrad::detail {

Progress::Progress(Background& background, bool with_poller)
    : background_(background),
      poller_(with_poller ? std::make_unique<Poller>(background) : nullptr),
      next_(std::exchange(this_thread.progress, this)) {}

// Worlds may end in any order.
Progress::~Progress() {
  Progress** link = &this_thread.progress;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link != nullptr) *link = next_;
}

void Progress::recall() {
  for (const Progress* one = this_thread.progress; one != nullptr; one = one->next_) {
    if (one->poller_) one->poller_->hand_back();
  }
}

// Only one thread may be inside MPI, so only one poller stands in.
Computing::Computing(const char* category, const char* op) : traced_(category, op) {
  for (const Progress* one = this_thread.progress; one != nullptr; one = one->next_) {
    one->background_.advance();
  }
  for (const Progress* one = this_thread.progress; one != nullptr && poller_ == nullptr;
       one = one->next_) {
    if (one->poller_ && one->background_.needs_polling()) poller_ = one->poller_.get();
  }
  if (poller_ != nullptr) poller_->take_over();
}

Computing::~Computing() {
  if (poller_ != nullptr) poller_->hand_back();
}

}  // namespace shardgrad::detail
