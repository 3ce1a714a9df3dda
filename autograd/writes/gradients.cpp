#include "shardgrad/autograd/writes/gradients.h"

#include <algorithm>

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// For each chosen leaf, which is sharded, finds this rank's part of the mean of the ranks' values.
void average(std::span<const Tensor> leaves, std::span<const Tensor> values,
             std::span<const std::size_t> chosen, std::span<Array> parts) {
  const NoGrad unrecorded;
  std::vector<Array> models;
  for (const std::size_t i : chosen) models.push_back(optional_array_of(leaves[i]));
  const std::vector<Tensor> means = RankMean::compute(
      gradient_owners_of(models.front()), Meeting("set_grads"), models, [&](RankMean& mean) {
        for (std::size_t n = 0; n < chosen.size(); ++n) {
          if (values[chosen[n]].defined()) mean.add(n, values[chosen[n]]);
        }
      });
  for (std::size_t n = 0; n < chosen.size(); ++n) {
    const Array& mean = optional_array_of(means[n]);
    if (mean.defined()) parts[chosen[n]] = owners_of(mean).local(mean);
  }
}

/// The leaves, but undefined for those whose gradients a checkpoint's first call has dealt with.
std::vector<Tensor> once(std::span<const Tensor> leaves) {
  std::vector<Tensor> admitted(leaves.begin(), leaves.end());
  for (Tensor& leaf : admitted) {
    if (leaf.defined() && !admits_gradient(TensorAccess::impl(leaf))) leaf = {};
  }
  return admitted;
}

}  // namespace

void check_trainable_together(const char* op, const Parameters& parameters) {
  const std::string* sharded = nullptr;
  const std::string* plain = nullptr;
  for (const auto& [name, tensor] : parameters) {
    const TensorImpl& impl = impl_of(op, tensor);
    if (!is_own_leaf(impl)) {
      fail("{}: '{}' is a view of a parameter or was computed from one; pass the parameter itself",
           op, name);
    }
    if (impl.sharded_leaf) {
      sharded = &name;
    } else if (impl.requires_grad || impl.grad.defined()) {
      plain = &name;
    }
  }
  if (sharded != nullptr && plain != nullptr) {
    fail("{}: '{}' is sharded but '{}' is not, and would drift apart on the ranks; shard it too",
         op, *sharded, *plain);
  }
}

Array settled_gradient(const TensorImpl& leaf) {
  return leaf.sharded_leaf ? gradient_owners_of(leaf.array).gradient(leaf.array)
                           : optional_array_of(leaf.grad);
}

void clear_gradients(std::span<const Tensor> all) {
  const std::vector<Tensor> leaves = once(all);
  common_owners("zero_grad", leaves);
  std::vector<Array> shards;
  for (const Tensor& leaf : leaves) {
    if (leaf.defined() && TensorAccess::impl(leaf)->sharded_leaf) {
      shards.push_back(optional_array_of(leaf));
    }
  }
  if (!shards.empty()) gradient_owners_of(shards.front()).clear_gradients(shards);
  for (const Tensor& leaf : leaves) {
    if (leaf.defined()) TensorAccess::impl(leaf)->grad = {};
  }
}

void set_gradients(std::span<const Tensor> all, std::span<const Tensor> values) {
  const std::vector<Tensor> leaves = once(all);
  constexpr const char* op = "set_grads";
  Owners& owners = common_owners(op, leaves);
  Meeting meeting(op);
  std::vector<std::size_t> averaged;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].defined() || !impl_of(op, leaves[i]).sharded_leaf) continue;
    const Array& leaf = array_of(op, leaves[i]);
    meeting.on(leaf);
    if (values[i].defined() && sharded_alike(leaf, array_of(op, values[i]))) {
      meeting.on(array_of(op, values[i]));
    } else {
      averaged.push_back(i);
      meeting.flag(meeting.flagged() || values[i].defined());
    }
  }

  std::vector<Array> parts(leaves.size());
  const bool any_term = owners.meet(meeting);
  owners.all_or_none(op, [&] {
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!leaves[i].defined() || !values[i].defined() ||
          std::binary_search(averaged.begin(), averaged.end(), i)) {
        continue;
      }
      const Array& value = array_of(op, values[i]);
      const Array& leaf = array_of(op, leaves[i]);
      parts[i] = owners_of(leaf).allocate_part(leaf, widened(leaf.dtype()));
      assign(parts[i], leaves[i].is_sharded() ? owners.local(value) : value);
    }
    if (any_term) average(leaves, values, averaged, parts);
  });

  clear_gradients(leaves);
  owners.commit([&] {
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!parts[i].defined()) continue;
      TensorImpl& leaf = impl_of(op, leaves[i]);
      if (leaf.sharded_leaf) {
        gradient_owners_of(leaf.array).set_gradient(leaf.array, parts[i]);
      } else {
        leaf.grad = wrap(parts[i]);
      }
    }
  });
}

}  // namespace shardgrad::detail
