#include "shardgrad/sharding/process/trace_file.h"

#include <array>
#include <cstring>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

std::unique_ptr<TraceFile> TraceFile::open(Communicator& ranks, const std::string& path) {
  std::ofstream file;
  std::array<std::uint8_t, 2> any{ranks.rank() == 0 && !path.empty(), 0};
  auto& [wanted, failed] = any;
  if (wanted != 0) file.open(path);
  const std::string problem = file ? "" : text("cannot write '{}': {}", path, std::strerror(errno));
  failed = file ? 0 : 1;
  ranks.any(any);  // which also starts the ranks' clocks together
  if (failed != 0) fail("World: SHARDGRAD_TRACE: {}", ranks.gather_texts(problem).front());
  if (wanted == 0) return nullptr;
  auto trace = std::make_unique<TraceFile>(ranks.rank());
  trace->file_ = std::move(file);
  return trace;
}

void TraceFile::write(Communicator& ranks) {
  for (int rank = 0; rank < ranks.size(); ++rank) {
    std::string events = rank == ranks.rank() ? trace_.events() : "";
    std::array length{events.size()};
    ranks.broadcast(std::as_writable_bytes(std::span(length)), rank);
    events.resize(length[0]);
    ranks.broadcast(std::as_writable_bytes(std::span(events)), rank);
    if (rank == 0) events.front() = '[';
    if (ranks.rank() == 0) file_ << events;
  }
  if (ranks.rank() == 0) file_ << "\n]" << std::endl;
}

}  // namespace shardgrad::detail
