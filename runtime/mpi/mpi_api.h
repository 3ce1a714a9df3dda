#pragma once

// MPI's deprecated C++ bindings would need a library of their own.
#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include <memory>

#include "shardgrad/runtime/ranks/communicator.h"

namespace shardgrad::detail {

/// The tags below these belong to the roll call.
inline constexpr int kMergeTag = 3;
inline constexpr int kFirstTransferTag = 4;

/// Tests a request, which lets MPI move all messages.
inline bool completed(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

/// Starts MPI unless it is running, and returns whether it was this call that did.
bool start_mpi();

bool mpi_finalized();

/// Whether MPI's thread level lets this thread call it.
bool may_call_mpi();

/// Whether several threads may call MPI, one at a time.
bool threads_may_take_turns();

/// Throws if MPI's thread level forbids this thread to drive a World, and warns if it may.
void check_thread_level();

/// Makes each of these ranks, which all started MPI themselves, wait for the others at its exit.
void finalize_together_with(MPI_Comm comm);

/// Prints that the job ends, and these lines, and aborts it.
[[noreturn]] void abort_job(MPI_Comm comm, const std::string& lines);

/// Prints `reason` with what every other rank says it is doing, and aborts the job.
[[noreturn]] void call_roll_and_abort(MPI_Comm comm, const std::string& reason, bool world_ended);

/// Tells any rank that is calling the roll what this one is doing. Returns whether one was.
bool answer_roll_call(MPI_Comm comm, FunctionRef<std::string()> doing);

/// Collectives of host memory, in messages of at most `message_bytes`, among ranks on these hosts.
std::unique_ptr<Transport> make_mpi_transport(Communicator& ranks, MPI_Comm comm,
                                              std::vector<int> hosts, std::size_t message_bytes);

}  // namespace shardgrad::detail
