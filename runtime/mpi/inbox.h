#pragma once

#include <deque>

#include "shardgrad/runtime/memory/allocator.h"
#include "shardgrad/runtime/mpi/parcel.h"

namespace shardgrad::detail {

/// Receives the parcels of a reduction, and combines each with the bytes that it names, in order.
/// A parcel is small enough to be still in the cache by then.
class Inbox : Immovable {
 public:
  /// It awaits up to `slots` parcels at once.
  Inbox(MPI_Comm comm, std::size_t message_bytes, std::size_t slots);

  /// The most bytes of a parcel.
  std::size_t parcel_bytes() const { return parcel_bytes_; }
  /// Takes what has arrived off the front of `parcels`. Until none is left, it serves no others.
  void take(std::deque<Parcel>& parcels, const Collective& collective, int tag);

 private:
  std::byte* slot(std::size_t ahead) const;

  MPI_Comm comm_;
  std::size_t parcel_bytes_;
  std::size_t slots_;
  Buffer room_;
  std::size_t taken_ = 0;
  std::deque<MPI_Request> awaited_;
};

}  // namespace shardgrad::detail
