#pragma once

#include <memory>

#include "shardgrad/runtime/ranks/background.h"
#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {

class Poller;

/// Keeps communication moving while this thread computes, for as long as it lives. It is polled
/// before each kernel, and if there is a poller, during the kernel too.
class Progress : Immovable {
 public:
  Progress(Background& background, bool with_poller);
  ~Progress();

  /// Takes it back from the pollers, for a thread that needs MPI inside a kernel after all.
  static void recall();

 private:
  friend class Computing;

  Background& background_;
  std::unique_ptr<Poller> poller_;
  Progress* next_;
};

/// The time that this thread spends in a kernel, where it pins nothing. It is a span of the trace,
/// and a poller may stand in for the thread until it ends or is recalled.
class Computing : Immovable {
 public:
  Computing(const char* category, const char* op);
  ~Computing();

 private:
  TraceSpan traced_;
  Poller* poller_ = nullptr;
};

}  // namespace shardgrad::detail
