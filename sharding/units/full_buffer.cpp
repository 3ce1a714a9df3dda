#include "shardgrad/sharding/units/full_buffer.h"

#include <algorithm>

#include "shardgrad/runtime/error.h"
#include "shardgrad/sharding/units/waiting.h"

namespace shardgrad::detail {
namespace {

Array allocate(const Unit& unit, FullBuffer::Purpose purpose) {
  if (FullBuffer::would_be_hollow(unit, purpose)) return {};
  Array array = Array::empty("gather", unit.layout->size(), unit.dtype, unit.placement.device);
  array.storage->mark_internal();
  return array;
}

}  // namespace

FullBuffer::FullBuffer(const Unit& unit, Purpose purpose, WorldStats& stats)
    : purpose_(purpose),
      bytes_(unit.bytes()),
      array_(allocate(unit, purpose)),
      pins_("gather", {writing(array_)}),
      budget_(unit.budgets,
              purpose == Purpose::Gather ? &unit.budgets->gathers : &unit.budgets->gradients),
      stats_(stats),
      total_(purpose == Purpose::Gather ? stats.gathered_bytes : stats.gradient_bytes) {
  budget_->used += bytes_;
  total_ += bytes_;
  trace();
  stats.peak_gathered_bytes = std::max(stats.peak_gathered_bytes, stats.gathered_bytes);
  stats.peak_gradient_bytes = std::max(stats.peak_gradient_bytes, stats.gradient_bytes);
}

FullBuffer::~FullBuffer() {
  try {
    finish();
  } catch (const Error&) {
    // The device has failed, and says so again at its next use.
  }
  budget_->used -= bytes_;
  total_ -= bytes_;
  trace();
}

bool FullBuffer::would_be_hollow(const Unit& unit, Purpose purpose) {
  return !unit.placement.home &&
         (purpose == Purpose::Gather ? unit.placement.group().size : unit.placement.ranks) == 1;
}

Array FullBuffer::gathered(const Unit& unit, std::size_t member) const {
  return hollow() ? unit.members[member].piece() : part(unit.layout->place(member));
}

Array FullBuffer::gradient(const Unit& unit, std::size_t member) {
  if (!hollow()) return part(unit.layout->place(member));
  members_.resize(unit.members.size());
  if (!members_[member].defined()) {
    members_[member] = unit.new_piece("backward", member);
    members_[member].storage->mark_internal();
  }
  return members_[member];
}

Array FullBuffer::own_gradient(const Unit& unit, std::size_t member) {
  return hollow() ? gradient(unit, member) : part(unit.own_place(member));
}

void FullBuffer::trace() const {
  if (this_thread.trace == nullptr) return;
  this_thread.trace->counter(purpose_ == Purpose::Gather ? "gathered" : "full-size gradients",
                             total_);
}

void FullBuffer::start(std::unique_ptr<Transfer> transfer) {
  if (!transfer) return;
  stats_.sent_bytes += transfer->sent_bytes;
  transfers_.push_back(std::move(transfer));
}

void FullBuffer::finish() {
  if (transfers_.empty()) return;
  const Waiting waiting("transfer", stats_.transfer_wait_seconds);
  for (const std::unique_ptr<Transfer>& transfer : std::exchange(transfers_, {})) {
    transfer->finish();
  }
}

}  // namespace shardgrad::detail
