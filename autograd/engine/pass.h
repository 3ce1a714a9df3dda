#pragma once

#include <map>

#include "shardgrad/autograd/engine/record.h"

namespace shardgrad::detail {

class RankMean;

/// One backward pass. It runs nodes on the calling thread, in descending sequence number, and
/// keeps all its state to itself, so that passes nest.
class Pass : Immovable {
 public:
  struct Options {
    bool retain_graph = false;
    bool create_graph = false;
    /// Whether gradients go to every leaf's `grad()`. If not, they go where they were asked for.
    bool accumulate = false;
    /// Whether every rank runs one at this point, as they must for a mean of their gradients.
    bool of_all_ranks = false;
    /// Whether it is part of one op, which has pinned its operands and made the leaves itself.
    bool within_op = false;
    /// Whether the leaves' gradients are wanted only to be differentiated, and are never read.
    bool for_graph_only = false;
  };

  explicit Pass(Options options) : options_(options) {}

  /// Starts the pass from a tensor, whose gradient is `cotangent`.
  void start_at(const Tensor& output, const Tensor& cotangent);
  /// Asks for the gradient of a tensor, which `captured` then gives.
  void capture(const Tensor& input);
  /// Sends the gradient of a sharded leaf to sum `i` of a mean over ranks.
  void send(const Tensor& leaf, RankMean& mean, std::size_t i);

  void run();

  /// Undefined if nothing led to the tensor.
  Tensor captured(const Tensor& input) const;

 private:
  friend class Step;

  struct Derivative;

  /// Where an edge leads: a node and its output, or a leaf.
  using Endpoint = std::pair<const void*, std::uint32_t>;
  /// The identity of a node, and its output.
  using Result = std::pair<std::uint64_t, std::uint32_t>;

  /// What becomes of the gradient at a leaf, or at a node below the floor.
  struct Target {
    Tensor gradient;
    /// Which sum of the mean takes it, if one does. A replay has no mean, and drops the gradient.
    std::optional<std::size_t> index;
    RankMean* mean = nullptr;
  };

  /// Where the gradient along one edge goes: into a tensor, a mean, the edge's leaf, or nowhere.
  struct Route {
    Tensor* sum = nullptr;
    const Target* mean = nullptr;
    bool leaf = false;

    bool needed() const { return sum != nullptr || mean != nullptr || leaf; }
  };

  struct Task {
    const std::shared_ptr<Node>* node = nullptr;
    std::size_t first_sum = 0;
    std::size_t first_route = 0;
    bool runs = false;
    bool captures = false;
    std::shared_ptr<Node> twin{};

    /// The node whose derivative is called.
    const std::shared_ptr<Node>& runner() const { return twin ? twin : *node; }
  };

  static Endpoint endpoint_of(const Edge& edge);
  bool covers(const Edge& edge) const { return edge.node && edge.node->sequence >= floor_; }
  const Route& route(std::size_t task, std::size_t input) const {
    return routes_[tasks_[task].first_route + input];
  }
  void find_tasks();
  void find_routes();
  Route route_of(const Edge& edge);
  bool needs(std::size_t task, const Saved& slot) const;
  bool lacks_values(std::size_t task) const;
  Schedule check_and_schedule() const;
  void run_task(std::size_t index);
  void finish_task(std::size_t index);

  // recompute/passing.cpp
  /// Gives twins to the tasks of a region, from this one on.
  void recompute(std::size_t index);
  /// Runs the tasks of a region, from this one on, in a recorded pass. Returns the next task.
  std::size_t record_region(std::size_t first);

  // delivery.cpp
  void add_captured(const Result& result, const Tensor& gradient);
  void deliver(const Route& route, const Edge& edge, const Tensor& gradient);
  void write(const Route& route, const Edge& edge, Addend gradient);

  Options options_;
  /// The lowest sequence number that the pass goes down to.
  std::uint64_t floor_ = 0;
  std::map<Endpoint, Target> targets_;
  std::map<Result, Tensor> captures_;
  std::vector<Tensor> cotangents_;
  /// Stands before the outputs, so that cotangents travel like any other gradient.
  std::shared_ptr<Node> start_;
  std::vector<Edge> roots_;
  std::vector<Task> tasks_;
  std::vector<Route> routes_;
  std::vector<Tensor> sums_;
};

}  // namespace shardgrad::detail
