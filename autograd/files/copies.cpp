#include "shardgrad/autograd/files/copies.h"

#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// The sum of each owner's values times its share.
Array weighted_mean(Owners& owners, const Array& own, double share) {
  owners.meet(Meeting("averaging a running statistic").on(own));
  const Array term = filled(own.shape, 0, DType::Float64, own.device());
  if (share > 0) map<functors::Mul>("save", term, {own, Scalar(share)});
  const Array mean = owners.sum(term);
  if (!is_floating(own.dtype())) map<functors::Round>("save", mean, {mean});
  return densified(mean, own.dtype());
}

}  // namespace

Parameters reconciled(Owners& owners, const Parameters& tensors) {
  if (&owners == &sole_owner() && !this_thread.per_rank && Membership::among_others()) {
    for (const auto& [name, tensor] : tensors) {
      const Followed* followed = tensor.defined() ? impl_of("save", tensor).statistic() : nullptr;
      if (followed == nullptr || followed->batches == 0) continue;
      fail(
          "save: the statistic '{}' differs between the ranks; for their mean, save it along with "
          "sharded tensors, or for this rank's own, hold an sg::PerRank",
          name);
    }
  }
  if (owners.size() == 1 || owners.meet(Meeting("comparing for save").flag(this_thread.per_rank))) {
    return tensors;
  }
  std::vector<Tensor> all = tensors.tensors();
  std::vector<std::size_t> positions;
  std::vector<Array> copies;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].defined() || all[i].is_sharded()) continue;
    positions.push_back(i);
    copies.push_back(array_of("save", all[i]));
  }
  // For each tensor its fingerprint, and then for each its batches.
  std::vector<std::uint64_t> own(2 * all.size());
  const std::vector<std::uint64_t> values = fingerprints(copies);
  for (std::size_t n = 0; n < positions.size(); ++n) {
    const Followed* followed = impl_of("save", all[positions[n]]).statistic();
    own[positions[n]] = values[n];
    own[all.size() + positions[n]] = followed != nullptr ? followed->batches : 0;
  }
  const std::vector<std::uint64_t> sums = sum_words(owners, own);

  for (std::size_t i = 0; i < all.size(); ++i) {
    if (sums[i] == own[i] * owners.size()) continue;
    const auto batches = static_cast<double>(sums[all.size() + i]);
    if (batches == 0) {
      fail(
          "save: '{}' is not sharded and differs between the ranks, but a file holds it once; make "
          "it the same with all_reduce or broadcast, or to save rank 0's, hold an sg::PerRank",
          tensors.begin()[i].first);
    }
    all[i] = wrap(weighted_mean(owners, array_of("save", all[i]),
                                static_cast<double>(own[all.size() + i]) / batches));
  }
  return tensors.with_tensors(std::move(all));
}

}  // namespace shardgrad::detail
