#include "shardgrad/sharding/pass_plan.h"

#include <algorithm>
#include <unordered_set>

namespace shardgrad::detail {

PassPlan::PassPlan(std::vector<Event> reads, const std::vector<Event>& contributions)
    : reads_(std::move(reads)) {
  for (std::size_t i = 0; i < reads_.size(); ++i) {
    reads_of_[reads_[i].unit.get()].push_back(i);
    directions_.emplace_back(reads_[i].step, reads_[i].descending);
  }
  std::unordered_set<const Unit*> seen;
  for (auto event = contributions.rbegin(); event != contributions.rend(); ++event) {
    directions_.emplace_back(event->step, event->descending);
    if (seen.insert(event->unit.get()).second) closings_.push_back(*event);
  }
  std::sort(directions_.begin(), directions_.end());
  for (const Event& closing : closings_) ++closing.unit->open_passes;
}

void PassPlan::step_finished(std::size_t step) {
  step_ = step + 1;
  while (next_read_ < reads_.size() && reads_[next_read_].step < step_) ++next_read_;
  for (; !closings_.empty() && closings_.back().step < step_; closings_.pop_back()) {
    --closings_.back().unit->open_passes;
  }
}

void PassPlan::note_read(const Unit& unit) {
  const std::optional<std::size_t> before = reads_before(unit);
  if (!before) return;
  const Event& read = reads_[next_read_ + *before];
  if (read.replayed && read.step == step_) next_read_ += *before;
}

std::optional<std::size_t> PassPlan::reads_before(const Unit& unit) const {
  const auto own = reads_of_.find(&unit);
  if (own == reads_of_.end()) return std::nullopt;
  const auto next = std::lower_bound(own->second.begin(), own->second.end(), next_read_);
  return next != own->second.end() ? std::optional(*next - next_read_) : std::nullopt;
}

bool PassPlan::reads_now(const Unit& unit) const {
  const std::optional<std::size_t> before = reads_before(unit);
  return before && reads_[next_read_ + *before].step == step_;
}

const PassPlan::Event* PassPlan::upcoming() const {
  // Unbounded, a long chain of ops on the same units would take quadratic time.
  constexpr std::size_t kLookahead = 256;
  for (std::size_t i = next_read_; i < std::min(reads_.size(), next_read_ + kLookahead); ++i) {
    if (reads_[i].unit->pins == 0) return &reads_[i];
  }
  return nullptr;
}

bool PassPlan::descending() const {
  const auto after =
      std::upper_bound(directions_.begin(), directions_.end(), std::pair(step_, true));
  return after == directions_.begin() || std::prev(after)->second;
}

}  // namespace shardgrad::detail
