#pragma once

#include <array>
#include <unordered_set>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad::detail {

/// What an optimizer keeps for one parameter.
struct ParameterState {
  std::string name;
  Tensor parameter;
  std::size_t group = 0;
  std::vector<std::string> moment_names;

  Tensor steps{};  ///< On the CPU. Undefined until the state is made.
  Tensor master{};
  std::vector<Tensor> moments{};
  /// What `versions` gave after the last step.
  std::array<std::uint64_t, 3> stepped{};

  bool made() const { return steps.defined(); }
  /// Of the parameter and its master.
  std::array<std::uint64_t, 3> versions() const;
  /// Whether something other than a step may have written to the parameter or its master.
  bool written_outside() const;
};

/// The states of an optimizer's parameters, which are made when they are first needed.
class OptimizerState : Immovable, public std::enable_shared_from_this<OptimizerState> {
 public:
  /// Makes those at these positions that are not made yet, on every rank or on none. It follows a
  /// meeting.
  void make(std::span<const std::size_t> wanted);

  /// The tensors of each state that is made or whose parameter trains. The rest are latent.
  Parameters state_dict();

  std::vector<ParameterState> all;
  /// The parameters of those.
  std::unordered_set<const TensorImpl*> members;

 private:
  Owners& meet_and_make(std::span<const std::size_t> wanted);
  Parameters named(std::span<const std::size_t> wanted);
  Parameters unlisted(std::span<const std::size_t> listed, Latent::Wanted wanted);
};

}  // namespace shardgrad::detail
