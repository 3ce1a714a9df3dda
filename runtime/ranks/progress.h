#pragma once

#include "shardgrad/runtime/ranks/transport.h"

namespace shardgrad::detail {

/// Keeps a transport's transfers moving while this thread computes, for as long as it lives. MPI
/// moves a message only inside its own calls, so one is made before each kernel.
class Progress : Immovable {
 public:
  explicit Progress(Transport& transport);
  ~Progress();

  /// Advances every transport of this thread.
  static void advance();

 private:
  Transport& transport_;
  Progress* next_;
};

}  // namespace shardgrad::detail
