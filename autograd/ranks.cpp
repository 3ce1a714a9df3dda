#include "shardgrad/autograd/ranks.h"

#include "shardgrad/autograd/engine/gradient_owners.h"

namespace shardgrad {

Tensor Ranks::sum(const Tensor& own) const {
  return peers_ ? peers_->all_reduce(detail::Meeting("all_reduce"), own) : own;
}

}  // namespace shardgrad
