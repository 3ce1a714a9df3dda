#include "shardgrad/autograd/recompute/invocation.h"

#include <algorithm>

#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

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

Invocation::Invocation(Kind kind, Transcript& transcript, NodeHook on_node)
    : kind_(kind),
      transcript_(transcript),
      on_node_(on_node),

      outer_(this_thread.invocation) {
  if (kind == Kind::Replay) {
    // Whatever can run out of memory comes before the first change.
    const std::vector<Overwritten>& written = transcript.overwritten;
    for (const Overwritten& state : written) to_undo_.push_back(present_state(state.target));
    std::for_each(written.rbegin(), written.rend(), put_back);
  }
  this_thread.invocation = this;
}

Invocation::~Invocation() {
  this_thread.invocation = outer_;
  try {
    std::for_each(to_undo_.rbegin(), to_undo_.rend(), put_back);
  } catch (const Error&) {
    // The device has failed, and says so again at its next use.
  }
}

bool Invocation::any() { return this_thread.invocation != nullptr; }

bool Invocation::replays() {
  for (const Invocation* call = this_thread.invocation; call != nullptr; call = call->outer_) {
    if (call->kind_ == Kind::Replay) return true;
  }
  return false;
}

void Invocation::node_made(const std::shared_ptr<Node>& node) {
  on_node_(node);
  if (outer() != nullptr) outer()->node_made(node);
}

template <class T>
T Invocation::next_of(Invocation* call, Log<T> log, std::size_t Invocation::*read,
                      FunctionRef<T()> make) {
  if (call == nullptr) return make();
  std::vector<T>& entries = call->transcript_.*log;
  if (call->kind_ == Kind::First) {
    return entries.emplace_back(next_of(call->outer_, log, read, make));
  }
  return call->*read < entries.size() ? entries[(call->*read)++] : make();
}

RandomKey Invocation::draw(FunctionRef<RandomKey()> next) {
  return next_of(this_thread.invocation, &Transcript::keys, &Invocation::keys_read_, next);
}

Received Invocation::receive(FunctionRef<Received()> collective) {
  if (this_thread.invocation == nullptr) return collective();
  const auto [values, raised] = next_of(this_thread.invocation, &Transcript::received,
                                        &Invocation::received_read_, collective);
  return {values.defined() ? copied(values, values.dtype()) : values, raised};
}

std::uint64_t Invocation::remember(std::uint64_t number) {
  return next_of<std::uint64_t>(this_thread.invocation, &Transcript::numbers,
                                &Invocation::numbers_read_, [number] { return number; });
}

void Invocation::note_write(const Array& target) {
  std::optional<Overwritten> state;
  for (Invocation* call = this_thread.invocation; call != nullptr && call->outside(*target.storage);
       call = call->outer_) {
    if (!state) state = present_state(target);
    // A replay undoes its writes, so the calls around it never see them.
    if (call->kind_ == Kind::Replay) return call->to_undo_.push_back(*state);
    call->transcript_.overwritten.push_back(*state);
  }
}

void Invocation::write(const Array& target, FunctionRef<void()> kernel) {
  note_write(target);
  if (this_thread.invocation == nullptr || !is_external(*target.storage)) return kernel();

  // Memory that the function borrows may be gone before the call ends, so nothing can be put back
  // later. A write stands if it gives what it first gave, as one to scratch space does.
  const Overwritten before = present_state(target);
  kernel();
  const std::uint64_t result = fingerprints({&target, 1})[0];
  if (remember(result) != result) put_back(before);
}

bool Invocation::admits_write(const Array& target) {
  note_write(target);
  for (const Invocation* call = this_thread.invocation; call != nullptr; call = call->outer_) {
    if (call->kind_ == Kind::Replay && call->outside(*target.storage)) return false;
  }
  return true;
}

void Invocation::require_inside(const char* op, std::span<const Tensor> targets) {
  for (const Tensor& target : targets) {
    const Array& array = optional_array_of(target);
    if (this_thread.invocation == nullptr || !array.defined() ||
        !this_thread.invocation->outside(*array.storage)) {
      continue;
    }
    fail(
        "{}: inside a checkpoint this would change {} again in the backward pass; call it outside "
        "the function",
        op, describe(array));
  }
}

bool Invocation::admits_gradient(const std::shared_ptr<TensorImpl>& leaf) {
  if (kind_ == Kind::First) transcript_.leaves.insert(leaf);
  return (kind_ == Kind::First || !transcript_.leaves.contains(leaf)) &&
         GraphWatcher::admits_gradient(leaf);
}

}  // namespace shardgrad::detail
