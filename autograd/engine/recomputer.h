#pragma once

#include "shardgrad/autograd/engine/node.h"

namespace shardgrad::detail {

using Nodes = std::vector<std::shared_ptr<Node>>;

/// Has had some consecutive nodes drop the values that they saved, and can compute those again. A
/// pass then runs a *twin* of each node in its place: the same op, with the values.
class Recomputer : Immovable {
 public:
  /// From the twins of some nodes to the gradients that leave them.
  using Derivative = std::function<std::vector<Tensor>(const Nodes& twins)>;

  virtual ~Recomputer() = default;

  /// That of the nodes which it recorded itself.
  virtual std::uint32_t order() const = 0;
  /// Throws if it can no longer compute the values. If it can, gives the sharded storages that it
  /// will read, in turn.
  virtual const std::vector<const Storage*>& check() const = 0;
  /// Edges among these nodes lead from twin to twin. The twins may lack values in turn.
  virtual Nodes twins_of(const Nodes& nodes) = 0;
  /// For a recorded pass, whose graph would keep the twins' values for good. Calls `derivative`
  /// so that its nodes drop their values too.
  virtual std::vector<Tensor> differentiate(const Nodes& nodes, Derivative derivative) = 0;
};

}  // namespace shardgrad::detail
