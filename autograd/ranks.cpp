#include "shardgrad/autograd/ranks.h"

#include "shardgrad/autograd/ops/parts/peers.h"

namespace shardgrad {

Tensor Ranks::sum(const Tensor& own) const {
  return peers_ ? peers_->sum(detail::Meeting("all_reduce"), own) : own;
}

}  // namespace shardgrad
