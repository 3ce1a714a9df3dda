#pragma once

#include "shardgrad/runtime/mpi/mpi_api.h"

namespace shardgrad::detail {

/// Merges one small value of each rank, for all to get the result in its place.
class Merger : Immovable {
 public:
  virtual ~Merger() = default;

  /// The merge before must have finished.
  virtual void start(void* value, std::size_t bytes, Communicator::Merge fold) = 0;
  virtual bool finished() = 0;
};

/// By MPI's all-reduce, in which a rank's messages grow with the logarithm of the job.
std::unique_ptr<Merger> tree_merger(MPI_Comm comm);

/// For a few ranks: each sends its value to all the others. That is one hop, where an all-reduce
/// goes up a tree and down again, and waits at each level for a rank to poll.
std::unique_ptr<Merger> direct_merger(MPI_Comm comm);

}  // namespace shardgrad::detail
