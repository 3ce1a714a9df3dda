#pragma once

#include "shardgrad/autograd/recompute/run.h"

namespace shardgrad::detail {

/// A node of a region as it is now. Later it may be released, or rewired as a twin of another.
struct Original {
  explicit Original(std::shared_ptr<Node> from)
      : node(std::move(from)), place(node->place), inputs(node->inputs), saved(node->saved) {}

  std::shared_ptr<Node> node;
  std::size_t place;
  std::vector<Edge> inputs;
  std::vector<Saved> saved;
};

/// A call of a function whose nodes stay in the graph, but drop the values that it computed.
///
/// The graph is thus the one that the plain call would leave. A pass that needs the values calls
/// the function again, and runs the new nodes, the *twins*, in place of the originals. A twin is
/// given its original's edges, numbers and derivative, and its values must have the same
/// fingerprints. So a gradient is that of the first run, or there is an error, which a GPU reports
/// before any result can be read.
class Region : Immovable {
 public:
  using Function = std::function<std::vector<Tensor>()>;

  /// Calls the function, which is recorded, and makes a region of its nodes.
  static std::vector<Tensor> run(Function function);

  /// That of its nodes which the function recorded itself.
  std::uint32_t order() const { return order_; }
  /// Throws if a tensor that the function read has since been written or dropped.
  void check() const;
  /// The sharded storages that the function reads, in turn. It must have passed `check`.
  const std::vector<const Storage*>& sharded_reads() const { return sharded_reads_; }

  /// Calls the function again, and returns a twin for each of these nodes. Edges among them lead
  /// from twin to twin. The twins of an inner checkpoint's nodes are in a region again.
  std::vector<std::shared_ptr<Node>> twins_of(std::span<const Original> originals);

 private:
  /// A storage that the function read, and did not make.
  struct Dependency {
    std::weak_ptr<Storage> storage;
    Dims shape;
    std::uint64_t version;
    Claim claim;
  };
  class DependencyFinder;

  explicit Region(Function function) : function_(std::move(function)) {}

  /// Only copies of it are called. It could otherwise store a tensor that leads back to this.
  const Function function_;
  std::uint32_t order_ = recording_order();
  Transcript transcript_;
  std::size_t nodes_ = 0;
  std::vector<Dependency> dependencies_;
  std::vector<const Storage*> sharded_reads_;
};

}  // namespace shardgrad::detail
