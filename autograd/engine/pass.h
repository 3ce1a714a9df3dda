#pragma once

#include <map>

#include "shardgrad/autograd/engine/record.h"

namespace shardgrad::detail {

/// One backward pass. It runs nodes on the calling thread, in descending sequence number, and
/// keeps all its state to itself, so that passes nest.
class Pass : Immovable {
 public:
  explicit Pass(PassOptions options) : options_(options) {}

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
  struct Stretch;

  /// Where an edge leads: a node and its output, or a leaf.
  using Endpoint = std::pair<const void*, std::uint32_t>;
  /// The identity of a node, and its output.
  using Result = std::pair<std::uint64_t, std::uint32_t>;

  /// What becomes of the gradient at a leaf, or at a node below the floor.
  struct Target {
    Tensor gradient;
    /// Takes it instead, if it is needed.
    Sink mean;
  };

  struct Task {
    const std::shared_ptr<Node>* node = nullptr;
    std::size_t first_sum = 0;
    std::size_t first_sink = 0;
    bool runs = false;
    bool captures = false;
    std::shared_ptr<Node> twin{};

    /// The node whose derivative is called.
    const std::shared_ptr<Node>& runner() const { return twin ? twin : *node; }
  };

  static Endpoint endpoint_of(const Edge& edge);
  bool covers(const Edge& edge) const { return edge.node && edge.node->sequence >= floor_; }
  const Sink& sink(std::size_t task, std::size_t input) const {
    return sinks_[tasks_[task].first_sink + input];
  }
  void find_tasks();
  void find_sinks();
  Sink sink_of(const Edge& edge);
  bool needs(std::size_t task, const Saved& slot) const;
  bool lacks_values(std::size_t task) const;
  Schedule check_and_schedule() const;
  void run_task(std::size_t index);
  void finish_task(std::size_t index);

  void add_captured(const Result& result, const Tensor& gradient);
  /// Gives twins to the tasks that share a recomputer, from this one on.
  void recompute(std::size_t index);
  /// Runs those tasks in a recorded pass. Returns the next task.
  std::size_t record_stretch(std::size_t first);

  PassOptions options_;
  /// The lowest sequence number that the pass goes down to.
  std::uint64_t floor_ = 0;
  std::map<Endpoint, Target> targets_;
  std::map<Result, Tensor> captures_;
  std::vector<Tensor> cotangents_;
  /// Stands before the outputs, so that cotangents travel like any other gradient.
  std::shared_ptr<Node> start_;
  std::vector<Edge> roots_;
  std::vector<Task> tasks_;
  std::vector<Sink> sinks_;
  std::vector<Tensor> sums_;
};

}  // namespace shardgrad::detail
