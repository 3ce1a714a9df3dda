#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/ranks.h"
#include "shardgrad/sharding/stats.h"

namespace shardgrad {

namespace detail {
class Shards;
}

/// An MPI communicator of the host's. `from_mpi`, in <shardgrad/sharding/from_mpi.h>, makes one.
struct MpiCommunicator {
  int fortran_handle;  ///< What `MPI_Comm_c2f` gives.
};

/// Options of `World`.
struct WorldOptions {
  /// The ranks that take part; by default all. The World works on a duplicate.
  std::optional<MpiCommunicator> communicator{};
  /// By default SHARDGRAD_DEVICE ("cpu" or "cuda"), or else a GPU if every rank has its own.
  std::optional<DeviceType> device{};
  /// How long a rank waits for the others before it ends the job, naming those that are missing.
  /// By default SHARDGRAD_TIMEOUT, or else 600.
  std::optional<double> timeout_seconds{};
  /// The index of this rank's GPU, if the World runs on GPUs. By default the processes of a host
  /// take them in order.
  std::optional<int> gpu{};
};

/// Where a rank keeps its shards in place of its device's memory.
struct Offload {
  /// The host's memory. On the CPU they are there anyway.
  static Offload to_host() { return {}; }
  /// A file in this folder, which must exist. The file has no name, and goes with the process.
  static Offload to_folder(std::string path) { return {std::move(path)}; }

  std::optional<std::string> folder{};  ///< None for the host's memory.
};

/// Options of `shard`. Each call has budgets of its own, which copies of its parameters share.
struct ShardOptions {
  /// The most bytes that are gathered together, if the names allow; by default 32 MiB, or less if
  /// the names spread each layer over many units. With 0 every parameter is a unit.
  std::optional<std::size_t> unit_bytes{};
  /// The bytes of gathered units to keep; by default room for three units, or for all that a layer
  /// is spread over, and for a small model twice. What a running op uses stays even beyond it.
  std::optional<std::size_t> gather_budget{};
  /// The bytes of full-size gradients to keep before they are reduced; by default room for two
  /// units', or for a layer's, or for a small model's. What a running op writes stays even beyond
  /// it.
  std::optional<std::size_t> gradient_budget{};
  /// How many ranks in a row hold one copy of the parameters between them; by default all. It must
  /// divide the World's size. With 1, every rank has a copy, as in plain data parallelism.
  std::optional<int> group_size{};
  /// Where the shards of the parameters lie, and those of their gradients, their optimizer's state
  /// and their copies; by default on the device. Ranks may choose differently.
  std::optional<Offload> offload{};
};

/// The ranks of a job, and the owner of all their shards. One thread drives it.
///
/// Ranks may run different ops. Only *meetings* must come in the same order on all of them, and a
/// rank that waits at one goes on serving the others. If they differ, every rank throws.
class World {
 public:
  /// Starts MPI unless the host has, and makes this rank's device the default.
  explicit World(const WorldOptions& options = {});
  /// A meeting. Sharded tensors may outlive it, but their elements do not.
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// This process's number, from 0.
  int rank() const;
  /// How many ranks there are.
  int size() const;
  /// This rank's device.
  Device device() const;
  /// This rank's counters.
  WorldStats stats() const;
  /// Zeroes the counters, and starts the peaks afresh.
  void reset_stats();

  /// A meeting that changes no tensor. Call it before blocking in MPI calls of your own. It frees
  /// the gathered copies that no graph needs, except those of frozen parameters.
  void barrier();
  /// Runs `work` on every rank, between two meetings. If it throws on any, then all throw one
  /// `Error` with the cause that came first, and can go on in step. A rank that has thrown serves
  /// the others, until their next meeting tells them.
  void together(const std::function<void()>& work);
  /// The root's tensor, with no graph. Every rank passes one of the same shape and type.
  [[nodiscard]] Tensor broadcast(const Tensor& tensor, int root = 0);
  /// The ranks' tensors combined into a new one. Its derivative is a meeting too.
  [[nodiscard]] Tensor all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum);
  /// The ranks' tensors, all of one shape and type, as [ranks, ...]. Its derivative is a meeting.
  [[nodiscard]] Tensor all_gather(const Tensor& tensor);
  /// All its ranks, for an op such as `batch_norm`. Once the World has ended, that op throws.
  operator Ranks() const;

  /// This rank's team, if the ranks are divided into runs of this size. It is no meeting.
  Ranks team(int size) const;

 private:
  friend void shard(const Parameters& parameters, World& world, const ShardOptions& options);
  friend ShardOptions resolve_shard_options(const Parameters& parameters, const World& world,
                                            const ShardOptions& options);

  std::shared_ptr<detail::Shards> shards_;
  Device outer_device_;
};

/// Splits the parameters, and from now on their gradients, among the ranks. A meeting.
///
/// They stay the same tensors, of the same shapes, and take rank 0's values. Ops gather them when
/// they need them, and `backward` gives them the mean of the ranks' gradients.
void shard(const Parameters& parameters, World& world, const ShardOptions& options = {});

/// The options that `shard` would use, with every default filled in. It allocates nothing, and is
/// no meeting.
ShardOptions resolve_shard_options(const Parameters& parameters, const World& world,
                                   const ShardOptions& options = {});

}  // namespace shardgrad
