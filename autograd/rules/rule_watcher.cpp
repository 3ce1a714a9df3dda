#include "shardgrad/autograd/rules/rule_watcher.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

RuleWatcher::RuleWatcher(const char* op, std::span<const Array> block)
    : op_(op), length_(block.front().size()) {
  for (const Array& vector : block) holds_[vector.storage->serial()] = Holds::Elements;
}

RuleWatcher::Holds RuleWatcher::holds(const Array& array) const {
  const auto found = holds_.find(array.storage->serial());
  return found != holds_.end() ? found->second : Holds::Constants;
}

void RuleWatcher::check_access(const Use& use) const {
  const Array& array = *use.array;
  if (array.storage->sharded()) {
    fail(
        "{}: the rule uses {}, which is sharded; it may use only the tensors that it is given, "
        "and plain constants",
        op_, describe(array));
  }
  if (use.access == Access::Write && array.storage->serial() < first_made_ &&
      holds(array) == Holds::Constants) {
    fail("{}: the rule writes to {}, which it was not given", op_, describe(array));
  }
}

void RuleWatcher::fail_mixing(std::string_view op) const {
  fail(
      "{}: the rule calls {} in a way that is not elementwise, but it sees only a block of a "
      "tensor; compute that before, from the whole tensor",
      op_, op);
}

RuleWatcher::Holds RuleWatcher::result_of(std::string_view op, std::span<const Use> uses,
                                          Work work) {
  if (work == Work::Download) {
    fail(
        "{}: the rule reads elements on the host, but it sees only a block of a tensor; compute "
        "that before, from the whole tensor, or for a check that throws use any or all",
        op_);
  }
  if (op == "any" || op == "all") {
    tallies_.push_back(*uses.back().array);
    if (tallies_.back().size() != 1 || !uses.front().array->whole()) fail_mixing(op);
    return Holds::Verdict;
  }
  const bool looks_up = (op == "index_select" || op == "gather" || op == "embedding") &&
                        uses.size() == 3 && holds(*uses[1].array) == Holds::Constants;
  if (work != Work::Elementwise && op != "dropout" && !looks_up) fail_mixing(op);
  for (const Use& use : uses) {
    const Array& array = *use.array;
    const bool fits =
        holds(array) == Holds::Constants && use.access == Access::Read
            ? looks_up || array.unexpanded().size() == 1
            : holds(array) != Holds::Verdict && array.whole() && array.size() == length_;
    if (!fits) fail_mixing(op);
  }
  return Holds::Elements;
}

void RuleWatcher::pinning(std::string_view op, std::span<const Use> uses, Work work) {
  bool elements = false;
  bool verdict = false;
  bool uniform = work == Work::Elementwise || op == "random";
  for (const Use& use : uses) {
    check_access(use);
    const Array& array = *use.array;
    depends_on_values_ =
        depends_on_values_ || work == Work::Download || array.dtype() == DType::Int64;
    elements = elements || holds(array) == Holds::Elements;
    verdict = verdict || holds(array) == Holds::Verdict;
    uniform = uniform && (use.access == Access::Write || array.unexpanded().size() == 1);
  }
  verdict_read_ = verdict_read_ || (verdict && work == Work::Download);
  Holds result = verdict ? Holds::Verdict : Holds::Constants;
  if (elements) result = result_of(op, uses, work);
  for (const Use& use : uses) {
    if (use.access != Access::Write) continue;
    // Such as those of `zeros_like` and `randn_like`.
    const bool fills = result == Holds::Constants && uniform && length_ > 1 && use.array->whole() &&
                       use.array->size() == length_;
    holds_[use.array->storage->serial()] = fills ? Holds::Elements : result;
  }
}

// If no block has what a check looks for, the whole tensor has not, and all take the same branch.
void RuleWatcher::finish() {
  if (!verdict_read_) return;
  for (const Array& tally : std::exchange(tallies_, {})) {
    std::int64_t found = 0;
    download(&found, tally);
    if (found == 0) continue;
    fail(
        "{}: the rule went on after its any was true or its all was false, but it sees only a "
        "block of a tensor; it may only throw then, so decide that before, from the whole tensor",
        op_);
  }
}

}  // namespace shardgrad::detail
