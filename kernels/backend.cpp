#include "shardgrad/kernels/backend.h"

#include "shardgrad/runtime/fail.h"

namespace shardgrad::detail {

void Backend::attention(Stream /*stream*/, const AttentionCall& /*call*/) {
  fail("attention: this type of device has no fused kernel");
}

void Backend::attention_backward(Stream stream, const AttentionCall& call, const Heads& /*g*/,
                                 const Heads& /*dq*/, const Heads& /*dk*/, const Heads& /*dv*/) {
  Backend::attention(stream, call);
}

}  // namespace shardgrad::detail
