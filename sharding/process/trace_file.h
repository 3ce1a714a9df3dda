#pragma once

#include <fstream>

#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {

/// Traces this thread while it lives. Rank 0 writes every rank's timeline to one file.
class TraceFile : Immovable {
 public:
  /// Null unless rank 0 gives a path. Every rank calls it, and all throw if it cannot be written.
  static std::unique_ptr<TraceFile> open(Communicator& ranks, const std::string& path);

  explicit TraceFile(int rank) : trace_(rank), installed_(this_thread.trace, &trace_) {}

  /// Every rank calls it.
  void write(Communicator& ranks);

 private:
  Trace trace_;
  Scoped<Trace*> installed_;
  std::ofstream file_;
};

}  // namespace shardgrad::detail
