#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/testing.h"

namespace testing {

/// Chooses the options for a model that is about to be sharded.
using Sharding = std::function<sg::ShardOptions(const sg::Parameters&)>;

/// Runs a program either sharded, as this rank, or unsharded, playing every rank in turn.
///
/// The program is written once, and notes what it computes. Two runs must note the same.
class Stage {
 public:
  /// Unsharded if `sharding` is empty. Restarts the generators.
  explicit Stage(Sharding sharding = {});

  bool sharded() const { return static_cast<bool>(sharding_); }
  void shard(const sg::Parameters& parameters) const;

  /// Does what is a rank's own: for this rank if sharded, and else for each.
  void each_rank(const std::function<void(int rank)>& work);
  /// Backpropagates one rank's loss.
  void backward(const sg::Tensor& loss, bool retain_graph = false) const;
  /// What to differentiate for the mean of the ranks' losses.
  sg::Tensor objective(const std::function<sg::Tensor(int rank)>& loss);
  /// The differentiable sum of the ranks' terms.
  sg::Tensor all_reduce(const std::function<sg::Tensor(int rank)>& term);
  /// Takes steps of AdamW, and notes the gradients and the parameters of each.
  void train(const sg::Parameters& parameters, int steps,
             const std::function<void(int step, int rank)>& work);

  void note(const std::string& label, const sg::Tensor& tensor);
  void note(const std::string& label, const sg::Parameters& tensors);

  /// The first note that holds a NaN or differs by more than 1e-10, or nothing.
  std::string difference_from(const Stage& other) const;
  /// What taking notes has added to the World's counters.
  const sg::WorldStats& cost_of_notes() const { return cost_of_notes_; }

 private:
  Sharding sharding_;
  std::optional<int> playing_;
  std::vector<std::uint64_t> rank_draws_;
  std::vector<std::pair<std::string, sg::Tensor>> notes_;
  sg::WorldStats cost_of_notes_;
};

/// The sizes of the units that `shard` forms, padding included, the largest first.
std::vector<std::size_t> unit_sizes(const sg::Parameters& parameters, std::size_t unit_bytes);

/// One parameter a unit, and both budgets the same.
sg::ShardOptions with_budgets(std::size_t bytes);

/// A folder, and on a GPU the host's memory too.
std::vector<sg::Offload> offloads();

/// Every size of group that the World allows, in ascending order.
std::vector<int> group_sizes();

/// Whether each of these tensors has the same values on every rank, to the bit. A meeting.
bool equal_on_all_ranks(const sg::Parameters& tensors);

/// Checks a program against its unsharded run at zero, two-unit, default and unlimited budgets,
/// and that at the first two it had units evicted and gathered again. It also runs it in groups
/// of every size, and offloaded.
void check_at_every_budget(const std::function<void(Stage&)>& program);

/// An identity whose derivative calls `hook`.
sg::Tensor hooked(const sg::Tensor& x, const std::function<void()>& hook);

/// An identity whose derivative throws an `sg::Error` that says "tripped".
sg::Tensor tripwire(const sg::Tensor& x);

}  // namespace testing
