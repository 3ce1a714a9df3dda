#include "shardgrad/sharding/policy/pass_plan.h"

#include <algorithm>

namespace shardgrad::detail {

PassPlan::PassPlan(std::vector<Event> reads, const std::vector<Event>& contributions)
    : reads_(std::move(reads)) {
  for (std::size_t i = 0; i < reads_.size(); ++i) {
    reads_of_[reads_[i].unit].push_back(i);
    directions_.emplace_back(reads_[i].task, reads_[i].descending);
  }
  for (const Event& contribution : contributions) {
    last_addition_[contribution.unit] = contribution.task;
    directions_.emplace_back(contribution.task, contribution.descending);
  }
  std::sort(directions_.begin(), directions_.end());
  for (const auto& [unit, task] : last_addition_) by_last_addition_.push_back(unit);
  std::sort(by_last_addition_.begin(), by_last_addition_.end(),
            [this](UnitId a, UnitId b) { return last_addition_[a] < last_addition_[b]; });
}

std::span<const UnitId> PassPlan::task_finished(std::size_t task) {
  task_ = task + 1;
  while (next_read_ < reads_.size() && reads_[next_read_].task < task_) ++next_read_;
  const std::size_t first = finished_;
  while (finished_ < by_last_addition_.size() && !adds_to(by_last_addition_[finished_])) {
    ++finished_;
  }
  return std::span(by_last_addition_).subspan(first, finished_ - first);
}

void PassPlan::note_read(UnitId unit) {
  const std::optional<std::size_t> before = reads_before(unit);
  if (!before) return;
  const Event& read = reads_[next_read_ + *before];
  if (read.replayed && read.task == task_) next_read_ += *before;
}

bool PassPlan::adds_to(UnitId unit) const {
  const auto last = last_addition_.find(unit);
  return last != last_addition_.end() && last->second >= task_;
}

std::optional<std::size_t> PassPlan::reads_before(UnitId unit) const {
  const auto own = reads_of_.find(unit);
  if (own == reads_of_.end()) return std::nullopt;
  const auto next = std::lower_bound(own->second.begin(), own->second.end(), next_read_);
  return next != own->second.end() ? std::optional(*next - next_read_) : std::nullopt;
}

bool PassPlan::reads_now(UnitId unit) const {
  const std::optional<std::size_t> before = reads_before(unit);
  return before && reads_[next_read_ + *before].task == task_;
}

std::vector<PassPlan::Event> PassPlan::upcoming(std::size_t most,
                                                FunctionRef<bool(UnitId)> pinned) const {
  // Unbounded, a long chain of ops on the same units would take quadratic time.
  constexpr std::size_t kLookahead = 256;
  const std::size_t end = std::min(reads_.size(), next_read_ + kLookahead);
  std::vector<Event> found;
  for (std::size_t i = next_read_; i < end && found.size() < most; ++i) {
    const auto same = [&](const Event& read) { return read.unit == reads_[i].unit; };
    if (std::none_of(found.begin(), found.end(), same) && !pinned(reads_[i].unit)) {
      found.push_back(reads_[i]);
    }
  }
  return found;
}

bool PassPlan::descending() const {
  const auto after =
      std::upper_bound(directions_.begin(), directions_.end(), std::pair(task_, true));
  return after == directions_.begin() || std::prev(after)->second;
}

void Passes::note_read(UnitId unit) {
  for (PassPlan& plan : plans_) plan.note_read(unit);
}

bool Passes::add_to(UnitId unit) const {
  return std::any_of(plans_.begin(), plans_.end(),
                     [unit](const PassPlan& plan) { return plan.adds_to(unit); });
}

std::optional<std::size_t> Passes::reads_before(UnitId unit) const {
  std::size_t earlier = 0;
  for (auto plan = plans_.rbegin(); plan != plans_.rend(); ++plan) {
    if (const std::optional<std::size_t> own = plan->reads_before(unit)) return earlier + *own;
    earlier += plan->reads_left();
  }
  return std::nullopt;
}

}  // namespace shardgrad::detail
