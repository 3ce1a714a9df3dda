#include "shardgrad/runtime/mpi/parcel.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

// MPI copies scattered bytes once more than contiguous ones, so a run this long travels alone.
constexpr std::size_t kLongRun = std::size_t{64} << 10;

template <class Start>
MPI_Request post(Start start, const Parcel& parcel, MPI_Comm comm, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  std::byte* first = parcel.runs.front().data();
  if (parcel.runs.size() == 1) {
    start(first, static_cast<int>(parcel.bytes), MPI_BYTE, parcel.peer, tag, comm, &request);
    return request;
  }
  std::vector<int> lengths;
  std::vector<MPI_Aint> offsets;
  for (const std::span<std::byte> run : parcel.runs) {
    lengths.push_back(static_cast<int>(run.size()));
    offsets.push_back(run.data() - first);
  }
  MPI_Datatype scattered = MPI_DATATYPE_NULL;
  MPI_Type_create_hindexed(static_cast<int>(lengths.size()), lengths.data(), offsets.data(),
                           MPI_BYTE, &scattered);
  MPI_Type_commit(&scattered);
  start(first, 1, scattered, parcel.peer, tag, comm, &request);
  MPI_Type_free(&scattered);
  return request;
}

}  // namespace

MPI_Request Parcel::send(MPI_Comm comm, int tag) const { return post(MPI_Isend, *this, comm, tag); }

MPI_Request Parcel::receive(MPI_Comm comm, int tag) const {
  return post(MPI_Irecv, *this, comm, tag);
}

std::vector<Parcel> parcels_of(const Message& message, const Collective& collective, int own_rank,
                               std::size_t limit) {
  const std::size_t section = collective.section * element_size(collective.dtype);
  std::vector<Parcel> parcels;
  std::size_t room = 0;
  for (const Range sections : message.sections) {
    const std::size_t end = sections.end * section;
    for (std::size_t at = sections.begin * section; at < end; at += limit) {
      const std::size_t bytes = std::min(limit, end - at);
      if (bytes > room || bytes >= kLongRun) {
        parcels.push_back({collective.team.mate(own_rank, message.peer)});
        room = bytes >= kLongRun ? bytes : limit;
      }
      parcels.back().runs.emplace_back(collective.buffer + at, bytes);
      parcels.back().bytes += bytes;
      room -= bytes;
    }
  }
  return parcels;
}

}  // namespace shardgrad::detail
