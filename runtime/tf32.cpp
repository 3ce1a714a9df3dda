#include "shardgrad/runtime/tf32.h"

#include <atomic>

namespace shardgrad {
namespace {

std::atomic<bool> tf32_allowed{false};

}  // namespace

bool allow_tf32() { return tf32_allowed; }

void set_allow_tf32(bool allowed) { tf32_allowed = allowed; }

}  // namespace shardgrad
