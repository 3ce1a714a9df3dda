#include "shardgrad/sharding/units/full_buffer.h"

#include <algorithm>

#include "shardgrad/runtime/error.h"
#include "shardgrad/sharding/units/waiting.h"

namespace shardgrad::detail {

FullBuffer::FullBuffer(const Unit& unit, Purpose purpose, WorldStats& stats)
    : purpose_(purpose),
      array_(Array::empty("gather", unit.layout->size(), unit.dtype, unit.placement.device)),
      pins_("gather", {writing(array_)}),
      budget_(unit.budgets,
              purpose == Purpose::Gather ? &unit.budgets->gathers : &unit.budgets->gradients),
      stats_(stats),
      total_(purpose == Purpose::Gather ? stats.gathered_bytes : stats.gradient_bytes) {
  array_.storage->mark_internal();
  budget_->used += array_.bytes();
  total_ += array_.bytes();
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
  budget_->used -= array_.bytes();
  total_ -= array_.bytes();
  trace();
}

void FullBuffer::trace() const {
  if (Trace::current == nullptr) return;
  Trace::current->counter(purpose_ == Purpose::Gather ? "gathered" : "full-size gradients", total_);
}

void FullBuffer::start(std::unique_ptr<Transfer> transfer) {
  stats_.sent_bytes += transfer->sent_bytes;
  transfer_ = std::move(transfer);
}

void FullBuffer::finish() {
  if (!transfer_) return;
  const Waiting waiting("transfer", stats_.transfer_wait_seconds);
  std::exchange(transfer_, nullptr)->finish();
}

}  // namespace shardgrad::detail
