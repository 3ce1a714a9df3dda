#include "shardgrad/runtime/ranks/meeting.h"

#include <bit>
#include <new>
#include <utility>

#include "shardgrad/runtime/ranks/owners.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

double checksum(const Digest& digest) { return static_cast<double>(digest.value() >> 40); }

}  // namespace

Meeting& Meeting::on(const Array& array) {
  if (first_ == nullptr) first_ = &array;
  if (std::exchange(last_, &array) != &array) ++tensors_;  // a norm names each tensor twice
  tensors_digest_.add(owners_of(array).identity(*array.storage));
  tensors_digest_.add(static_cast<std::uint64_t>(array.dtype())).add(array.shape);
  if (array.storage->sharded()) tensors_digest_.add(array.offset).add(array.strides);
  digest_.add(tensors_digest_.value());
  return *this;
}

Meeting& Meeting::with(const char* name, double value) {
  arguments_digest().add(name).add(std::bit_cast<std::uint64_t>(value));
  arguments_.push_back({name, value, false});
  return *this;
}

Meeting& Meeting::with(const char* name, const Digest& digest) {
  arguments_digest().add(digest.value());
  arguments_.push_back({name, checksum(digest), true});
  return *this;
}

// The first rank of a team takes away what all the others add.
Meeting& Meeting::within(Team team, int rank) {
  with("team size", team.size);
  within_team_ = true;
  team_digest_.add(team.mate(rank, 0));
  weight_ = team.place_of(rank) == 0 ? 1 - team.size : 1;
  return *this;
}

Meeting& Meeting::failed(const std::exception& cause) {
  failure_ = *cause.what() != '\0' ? cause.what() : "an exception";
  out_of_memory_ = dynamic_cast<const OutOfMemory*>(&cause) != nullptr ||
                   dynamic_cast<const std::bad_alloc*>(&cause) != nullptr;
  return *this;
}

Meeting& Meeting::flag(bool raised) {
  flagged_ = raised;
  return *this;
}

std::string Meeting::describe() const {
  std::string out = kind_;
  if (first_ != nullptr) {
    out += text(" on {}{} (#{:06x})", detail::describe(*first_),
                tensors_ > 1 ? text(" and {} more", tensors_ - 1) : "",
                static_cast<unsigned>(checksum(tensors_digest_)));
  }
  for (const Argument& argument : arguments_) {
    out += argument.checksum
               ? text(", {} #{:06x}", argument.name, static_cast<unsigned>(argument.value))
               : text(", {} = {}", argument.name, argument.value);
  }
  return out;
}

}  // namespace shardgrad::detail
