#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/runtime/language/this_thread.h"

namespace shardgrad {

bool is_grad_enabled() { return detail::this_thread.records; }

EnableGrad::EnableGrad(bool enabled) : mode_(detail::this_thread.records, enabled) {}

}  // namespace shardgrad
