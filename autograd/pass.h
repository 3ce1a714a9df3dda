#pragma once

#include <map>

#include "shardgrad/autograd/record.h"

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

  using Key = std::pair<const void*, std::uint32_t>;
  struct Target {
    Tensor gradient;
    RankMean* mean = nullptr;
    std::size_t sum = 0;
  };

  /// Where the gradient along one edge goes: into a tensor, a mean, the edge's leaf, or nowhere.
  struct Route {
    Tensor* slot = nullptr;
    const Target* mean = nullptr;
    bool leaf = false;

    bool needed() const { return slot != nullptr || mean != nullptr || leaf; }
  };

  struct Task {
    const std::shared_ptr<Node>* node = nullptr;
    std::size_t first_slot = 0;
    std::size_t first_route = 0;
    bool runs = false;
    bool captures = false;
  };

  static Key key_of(const Tensor& tensor);
  const Route& route(std::size_t task, std::size_t input) const {
    return routes_[tasks_[task].first_route + input];
  }
  void find_tasks();
  void find_routes();
  Route route_of(const Edge& edge);
  Schedule check_and_schedule() const;
  void run_task(std::size_t index);

  void deliver(const Route& route, const Edge& edge, Tensor gradient);
  void write(const Route& route, const Edge& edge, Addend gradient);

  Options options_;
  bool reduces_ = false;
  std::map<Key, Target> targets_;
  std::vector<Tensor> cotangents_;
  /// Stands before the outputs, so that cotangents travel like any other gradient.
  std::shared_ptr<Node> start_;
  std::vector<Edge> roots_;
  std::vector<Task> tasks_;
  std::vector<Route> routes_;
  std::vector<Tensor> slots_;
};

}  // namespace shardgrad::detail
