#include "shardgrad/nn/optim/divided.h"

#include <algorithm>
#include <numeric>

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

/// One rank's tasks in order, if each task, from the costliest, goes to the rank that has the
/// least.
std::vector<std::size_t> tasks_of(const Owners& owners, std::span<const double> costs) {
  std::vector<std::size_t> tasks(costs.size());
  std::iota(tasks.begin(), tasks.end(), 0);
  std::stable_sort(tasks.begin(), tasks.end(),
                   [&](std::size_t a, std::size_t b) { return costs[a] > costs[b]; });
  std::vector<double> loads(owners.size());
  std::vector<std::size_t> own;
  for (const std::size_t task : tasks) {
    const auto lightest = std::min_element(loads.begin(), loads.end());
    *lightest += costs[task];
    if (lightest - loads.begin() == owners.rank()) own.push_back(task);
  }
  std::sort(own.begin(), own.end());
  return own;
}

}  // namespace

std::vector<Tensor> compute_divided(const char* op, std::vector<Tensor> tensors,
                                    const std::vector<Array>& models, std::span<const double> costs,
                                    FunctionRef<Tensor(std::size_t, const Tensor&)> function) {
  Owners& owners = common_owners(op, tensors);
  if (&owners == &sole_owner()) {
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = function(i, tensors[i]);
    return tensors;
  }
  // A rank that computes serves no one, so all first fetch what they need. They go through the
  // tensors in step, so that each unit is gathered once.
  const std::vector<std::size_t> own = tasks_of(owners, costs);
  std::vector<Tensor> wholes(tensors.size());
  owners.all_or_none(op, [&] {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Pins gathered(op, {reading(array_of(op, tensors[i]))});
      if (std::binary_search(own.begin(), own.end(), i)) wholes[i] = tensors[i].clone();
    }
  });
  tensors.clear();
  owners.all_or_none(op, [&] {
    // The other ranks add zeros to a mean.
    for (const std::size_t i : own) wholes[i] = function(i, wholes[i]).mul_(owners.size());
  });
  const NoGrad unrecorded;
  return RankMean::compute(gradient_owners_of(models.front()), Meeting(op), models,
                           [&](RankMean& mean) {
                             for (const std::size_t i : own) {
                               mean.add(i, std::exchange(wholes[i], {}));
                             }
                           });
}

}  // namespace shardgrad::detail
