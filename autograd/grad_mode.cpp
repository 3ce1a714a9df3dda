#include "shardgrad/autograd/grad_mode.h"

namespace shardgrad {
namespace {

thread_local bool recording = true;

}  // namespace

bool is_grad_enabled() { return recording; }

EnableGrad::EnableGrad(bool enabled) : mode_(recording, enabled) {}

}  // namespace shardgrad
