#pragma once

#include "shardgrad/runtime/mpi/mpi_api.h"
#include "shardgrad/runtime/ranks/route.h"

namespace shardgrad::detail {

/// The bytes of one MPI message, and the rank at its other end.
struct Parcel {
  int peer = 0;
  std::vector<std::span<std::byte>> runs{};
  std::size_t bytes = 0;

  MPI_Request send(MPI_Comm comm, int tag) const;
  MPI_Request receive(MPI_Comm comm, int tag) const;
};

/// Packs a message of a collective into parcels of at most `limit` bytes, as the peer does too.
std::vector<Parcel> parcels_of(const Message& message, const Collective& collective, int own_rank,
                               std::size_t limit);

}  // namespace shardgrad::detail
