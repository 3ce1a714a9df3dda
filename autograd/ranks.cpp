#include "shardgrad/autograd/ranks.h"

#include "shardgrad/autograd/collectives/exchange.h"
#include "shardgrad/autograd/collectives/reduce.h"
#include "shardgrad/autograd/collectives/rows.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_row_for_each(const char* op, const Tensor& x, int ranks) {
  if (array_of(op, x).rank() > 0 && x.size(0) == ranks) return;
  fail("{}: the tensor is {}, and its first size must be the team's, {}", op, x.shape(), ranks);
}

/// What a rank alone gets for a sum.
Tensor sum_of_one(const char* op, const Tensor& x) {
  return clone(to(x, promote(array_of(op, x).dtype(), DType::Int64)));
}

}  // namespace

int Ranks::rank() const { return job_ ? job_->rank() % size_ : 0; }

Tensor Ranks::share(const Tensor& x, std::int64_t dim) const {
  const std::int64_t length =
      array_of("share", x).rank() > 0
          ? x.size(static_cast<std::int64_t>(checked_dim("share", dim, x.shape())))
          : 0;
  const auto start = [&](std::int64_t place) {
    return place * (length / size_) + std::min(place, length % size_);
  };
  return x.slice(dim, start(rank()), start(rank() + 1));
}

Tensor Ranks::all_reduce(const Tensor& x, ReduceOp op) const {
  if (job_) return detail::all_reduce(Peers::repeating(*this), x, op);
  if (op == ReduceOp::Mean) floating_array_of("all_reduce", x);
  return op == ReduceOp::Sum ? sum_of_one("all_reduce", x) : clone(x);
}

Tensor Ranks::all_gather(const Tensor& x) const {
  return job_ ? detail::all_gather(Peers::repeating(*this), x) : clone(unsqueeze(x, 0));
}

Tensor Ranks::reduce_scatter(const Tensor& x) const {
  constexpr const char* op = "reduce_scatter";
  const Peers peers = Peers::repeating(*this);
  return peers.on_all_or_none("the end of reduce_scatter", [&] {
    check_row_for_each(op, x, size_);
    return peers ? sum_of_rows(peers, Meeting(op), x) : sum_of_one(op, x[0]);
  });
}

Tensor Ranks::all_to_all(const Tensor& x) const {
  constexpr const char* op = "all_to_all";
  const Peers peers = Peers::repeating(*this);
  return peers.on_all_or_none("the end of all_to_all", [&] {
    check_row_for_each(op, x, size_);
    if (!peers) return clone(x);
    // Each rank has a row of a square, and gets a column.
    const std::int64_t length = x.numel() / size_;
    Passage passage;
    for (int place = 0; place < size_; ++place) {
      passage.from.push_back({{place, place + 1}, {0, size_}, {0, length}});
      passage.to.push_back({{0, size_}, {place, place + 1}, {0, length}});
    }
    const Tensor column = exchange(peers, Meeting(op), {reshape(x, {1, size_, length})}, {passage},
                                   Digest().add(x.shape()))[0];
    return reshape(column, x.shape());
  });
}

Tensor Ranks::sum(const Tensor& own) const {
  return job_ ? sum_on_all(Peers::of(*this), Meeting("all_reduce"), own) : own;
}

}  // namespace shardgrad
