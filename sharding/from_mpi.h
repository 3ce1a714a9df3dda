#pragma once

#include <mpi.h>

#include "shardgrad/sharding/world.h"

namespace shardgrad {

/// Names a communicator for `WorldOptions`, as in `sg::World world({.communicator = from_mpi(c)})`.
inline MpiCommunicator from_mpi(MPI_Comm comm) { return {MPI_Comm_c2f(comm)}; }

}  // namespace shardgrad
