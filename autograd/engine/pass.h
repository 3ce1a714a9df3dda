#pragma once

#include <map>

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/engine/record.h"

namespace shardgrad::detail {

/// Takes over some of a pass's gradients.
class Deferral {
 public:
  virtual bool defers(const Node& node, std::size_t input) const = 0;
  /// `runner` is the node, or its twin if it has dropped its values.
  virtual void take(const Node& node, const Node& runner, std::span<const Tensor> cotangents) = 0;

 protected:
  ~Deferral() = default;
};

/// One backward pass. It runs nodes on the calling thread, in descending sequence number, and
/// keeps all its state to itself, so that passes nest.
class Pass : Immovable {
 public:
  explicit Pass(PassOptions options) : options_(options) {}

  /// Starts the pass from a tensor, whose gradient is `cotangent`.
  void start_at(const Tensor& output, const Tensor& cotangent) {
    start_at(Edge::to(output), cotangent);
  }
  /// With `of_all`, the cotangent is as in `NodeContext::give_sharded`.
  void start_at(Edge output, const Tensor& cotangent, bool of_all = false);
  /// Runs no node that has a lower sequence number. It comes before anything is asked for.
  void stop_before(std::uint64_t sequence) { floor_ = sequence; }
  /// Asks for the gradient of a tensor, which `captured` then gives.
  void capture(const Tensor& input) { capture(Edge::to(input)); }
  /// Asks for the gradient at the end of an edge, which `captured` then gives.
  void capture(const Edge& edge);
  /// Sends the gradient at the end of an edge to sum `i` of a mean over ranks.
  void send(const Edge& edge, RankMean& mean, std::size_t i);
  /// Leaves out the gradients that go along some edges. A node that has such is shown to the
  /// deferral before it runs, with all that those gradients need.
  void defer(Deferral& deferral) { deferral_ = &deferral; }
  void run();

  /// Undefined if nothing led to the tensor.
  Tensor captured(const Tensor& input) { return captured(Edge::to(input)); }
  Tensor captured(const Edge& edge);

 private:
  struct Stretch;

  /// The identity of a node, and its output.
  using Result = std::pair<std::uint64_t, std::uint32_t>;

  /// What becomes of a gradient that was asked for.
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
    bool defers = false;
    /// For a node with sharded results, what takes their cotangents.
    std::unique_ptr<RankMean> mean{};
    std::shared_ptr<Node> twin{};

    /// The node whose derivative is called.
    const std::shared_ptr<Node>& runner() const { return twin ? twin : *node; }
  };

  bool covers(const Edge& edge) const { return edge.node && edge.node->sequence >= floor_; }
  const Sink& sink(std::size_t task, std::size_t input) const {
    return sinks_[tasks_[task].first_sink + input];
  }
  Target& target_of(const Edge& edge);
  static bool forwards(const Task& task);
  void find_tasks();
  void find_sinks();
  /// Returns the ranks that the pass must meet for sharded results, if any.
  GradientOwners* open_means();
  void close_mean(Task& task, std::span<Tensor> cotangents);
  void run_tasks();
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
  /// If all that was asked for are results of nodes, the identity of the oldest.
  std::uint64_t oldest_ = 0;
  std::map<Endpoint, Target> targets_;
  /// Those of leaves and of nodes below the floor are targets.
  std::map<Result, Target> captures_;
  Deferral* deferral_ = nullptr;
  std::vector<std::pair<Tensor, bool>> cotangents_;
  /// Stands before the outputs, so that cotangents travel like any other gradient.
  std::shared_ptr<Node> start_;
  std::vector<Edge> roots_;
  std::vector<Task> tasks_;
  std::vector<Sink> sinks_;
  std::vector<Tensor> sums_;
};

}  // namespace shardgrad::detail
