#include "shardgrad/runtime/mpi/inbox.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr std::size_t kMostParcelBytes = std::size_t{256} << 10;

template <class T>
void combine_as(Collective::Kind kind, std::span<std::byte> own, const std::byte* arrived) {
  T* __restrict out = reinterpret_cast<T*>(own.data());
  const T* __restrict in = reinterpret_cast<const T*>(arrived);
  const std::size_t count = own.size() / sizeof(T);
  if (kind == Collective::Kind::Max) {
    for (std::size_t i = 0; i < count; ++i) out[i] = std::max(out[i], in[i]);
  } else {
    for (std::size_t i = 0; i < count; ++i) out[i] += in[i];
  }
}

void combine(const Collective& collective, std::span<std::byte> own, const std::byte* arrived) {
  const Collective::Kind kind = collective.kind;
  switch (collective.dtype) {
    case DType::Int64:  // whose sums wrap
      return kind == Collective::Kind::Sum ? combine_as<std::uint64_t>(kind, own, arrived)
                                           : combine_as<std::int64_t>(kind, own, arrived);
    case DType::Float32:
      return combine_as<float>(kind, own, arrived);
    case DType::Float64:
      return combine_as<double>(kind, own, arrived);
    case DType::Bool:
    case DType::BFloat16:
      break;
  }
  fail("reduce: {} cannot be combined over ranks", collective.dtype);
}

}  // namespace

Inbox::Inbox(MPI_Comm comm, std::size_t message_bytes, std::size_t slots)
    : comm_(comm),
      parcel_bytes_(std::clamp<std::size_t>(message_bytes / 8 * 8, 8, kMostParcelBytes)),
      slots_(slots),
      room_(Device::cpu(), slots * parcel_bytes_) {}

std::byte* Inbox::slot(std::size_t ahead) const {
  return room_.data() + (taken_ + ahead) % slots_ * parcel_bytes_;
}

void Inbox::take(std::deque<Parcel>& parcels, const Collective& collective, int tag) {
  for (; !parcels.empty(); parcels.pop_front(), awaited_.pop_front(), ++taken_) {
    for (std::size_t i = awaited_.size(); i < std::min(slots_, parcels.size()); ++i) {
      MPI_Irecv(slot(i), static_cast<int>(parcels[i].bytes), MPI_BYTE, parcels[i].peer, tag, comm_,
                &awaited_.emplace_back());
    }
    if (!completed(awaited_.front())) return;
    const std::byte* arrived = slot(0);
    for (const std::span<std::byte> own : parcels.front().runs) {
      combine(collective, own, arrived);
      arrived += own.size();
    }
  }
}

}  // namespace shardgrad::detail
