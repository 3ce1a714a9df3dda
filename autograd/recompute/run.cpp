#include "shardgrad/autograd/recompute/run.h"

#include <algorithm>

#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

thread_local Run* innermost = nullptr;
/// The innermost of the runs that hear of no node.
thread_local const Run* deaf = nullptr;

Overwritten present_state(const Array& target) {
  return {target, target.storage->sharded() ? Array() : copied(target, target.dtype()),
          target.storage->version()};
}

void put_back(const Overwritten& state) {
  if (!state.values.defined()) return;
  assign(state.target, state.values);
  state.target.storage->restore_version(state.version);
}

}  // namespace

Run::Run(Kind kind, Transcript& transcript, NodeHook on_node)
    : kind_(kind),
      transcript_(transcript),
      on_node_(on_node),
      mode_(kind == Kind::First ? is_anomaly_enabled() : transcript.detects_anomalies),
      outer_(innermost) {
  transcript.detects_anomalies = is_anomaly_enabled();
  if (kind == Kind::Replay) {
    // Whatever can run out of memory comes before the first change.
    const std::vector<Overwritten>& written = transcript.overwritten;
    for (const Overwritten& state : written) to_undo_.push_back(present_state(state.target));
    std::for_each(written.rbegin(), written.rend(), put_back);
  }
  innermost = this;
}

Run::~Run() {
  innermost = outer_;
  try {
    std::for_each(to_undo_.rbegin(), to_undo_.rend(), put_back);
  } catch (const Error&) {
    // The device has failed, and says so again at its next use.
  }
}

Run::Aside::Aside() : deaf_(deaf, innermost) {}

bool Run::any() { return innermost != nullptr; }

bool Run::replays() {
  for (const Run* run = innermost; run != nullptr; run = run->outer_) {
    if (run->kind_ == Kind::Replay) return true;
  }
  return false;
}

void Run::note_node(const std::shared_ptr<Node>& node) {
  for (const Run* run = innermost; run != deaf; run = run->outer_) run->on_node_(node);
}

template <class T>
T Run::next_of(Run* run, Log<T> log, std::size_t Run::*read, FunctionRef<T()> make) {
  if (run == nullptr) return make();
  std::vector<T>& entries = run->transcript_.*log;
  if (run->kind_ == Kind::First) return entries.emplace_back(next_of(run->outer_, log, read, make));
  return run->*read < entries.size() ? entries[(run->*read)++] : make();
}

RandomKey Run::draw(FunctionRef<RandomKey()> next) {
  return next_of(innermost, &Transcript::keys, &Run::keys_read_, next);
}

Received Run::receive(FunctionRef<Received()> collective) {
  if (innermost == nullptr) return collective();
  const auto [values, raised] =
      next_of(innermost, &Transcript::received, &Run::received_read_, collective);
  return {values.defined() ? copied(values, values.dtype()) : values, raised};
}

void Run::note_write(const Array& target) {
  std::optional<Overwritten> state;
  for (Run* run = innermost; run != nullptr && run->outside(*target.storage); run = run->outer_) {
    if (!state) state = present_state(target);
    // A replay undoes its writes, so the runs around it never see them.
    if (run->kind_ == Kind::Replay) return run->to_undo_.push_back(*state);
    run->transcript_.overwritten.push_back(*state);
  }
}

void Run::write(const Array& target, FunctionRef<void()> kernel) {
  note_write(target);
  if (innermost == nullptr || !is_external(*target.storage)) return kernel();

  // Memory that the function borrows may be gone before the run ends, so nothing can be put back
  // later. A write stands if it gives what it first gave, as one to scratch space does.
  const Overwritten before = present_state(target);
  kernel();
  const std::uint64_t result = fingerprints({&target, 1})[0];
  const auto own = [result] { return result; };
  if (next_of<std::uint64_t>(innermost, &Transcript::host_writes, &Run::host_writes_read_, own) !=
      result) {
    put_back(before);
  }
}

bool Run::admits_write(const Array& target) {
  note_write(target);
  for (const Run* run = innermost; run != nullptr; run = run->outer_) {
    if (run->kind_ == Kind::Replay && run->outside(*target.storage)) return false;
  }
  return true;
}

void Run::require_inside(const char* op, std::span<const Tensor> targets) {
  for (const Tensor& target : targets) {
    const Array& array = optional_array_of(target);
    if (innermost == nullptr || !array.defined() || !innermost->outside(*array.storage)) continue;
    fail(
        "{}: inside a checkpoint this would change {} again in the backward pass; call it outside "
        "the function",
        op, describe(array));
  }
}

bool Run::admits_gradient(const std::shared_ptr<TensorImpl>& leaf) {
  for (Run* run = innermost; run != nullptr; run = run->outer_) {
    if (run->kind_ == Kind::First) run->transcript_.leaves.insert(leaf);
    if (run->kind_ == Kind::Replay && run->transcript_.leaves.contains(leaf)) return false;
  }
  return true;
}

}  // namespace shardgrad::detail
