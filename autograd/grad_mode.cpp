#include "shardgrad/autograd/grad_mode.h"

#include "shardgrad/autograd/forward/level.h"

namespace shardgrad {

using detail::this_thread;

bool is_grad_enabled() { return this_thread.records; }

EnableGrad::EnableGrad(bool enabled)
    : mode_(this_thread.records, enabled),
      paused_level_(this_thread.paused_level,
                    enabled || this_thread.level == nullptr ? 0 : this_thread.level->id) {}

}  // namespace shardgrad
