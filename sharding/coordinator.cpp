#include "shardgrad/sharding/coordinator.h"

#include <algorithm>

#include "shardgrad/runtime/fail.h"

namespace shardgrad::detail {

Coordinator::Coordinator(std::unique_ptr<Communicator> ranks, Device device,
                         const std::string& trace_path)
    : ranks_(std::move(ranks)),
      rank_(ranks_->rank()),
      size_(ranks_->size()),
      device_(device),
      trace_(TraceFile::open(*ranks_, trace_path)),
      transport_(driver(device).connect(*ranks_, device)) {
  ranks_->transport = transport_.get();
  progress_.emplace(*transport_);
}

WorldStats Coordinator::stats() const {
  WorldStats stats = stats_;
  const auto& all = units_.all();
  stats.units = all.size();
  stats.claimed_units = static_cast<std::size_t>(std::count_if(
      all.begin(), all.end(), [](const auto& entry) { return entry.second->claimed(); }));
  return stats;
}

void Coordinator::reset_stats() {
  stats_.rounds = stats_.gathers = stats_.evictions = stats_.reductions = 0;
  stats_.peak_gathered_bytes = stats_.gathered_bytes;
  stats_.peak_gradient_bytes = stats_.gradient_bytes;
}

void Coordinator::check_usable(const Unit* unit) const {
  const auto what = [unit] { return unit != nullptr ? unit->describe() : "sharded tensors"; };
  if (!on_own_thread()) {
    fail("{}: only the thread that made a World may use what is sharded in it", what());
  }
  if (closed_) fail("{}: {}", what(), *closed_);
}

}  // namespace shardgrad::detail
