#include "shardgrad/runtime/owners.h"

#include <bit>
#include <utility>

#include "shardgrad/runtime/fail.h"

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
  digest_.add(name).add(std::bit_cast<std::uint64_t>(value));
  arguments_.push_back({name, value, false});
  return *this;
}

Meeting& Meeting::with(const char* name, const Digest& digest) {
  digest_.add(digest.value());
  arguments_.push_back({name, checksum(digest), true});
  return *this;
}

Meeting& Meeting::failed(const std::exception& cause) {
  failure_ = *cause.what() != '\0' ? cause.what() : "an exception";
  out_of_memory_ = dynamic_cast<const OutOfMemory*>(&cause) != nullptr;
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

bool Owners::meet(const Meeting& meeting) {
  if (!meeting.failure().empty()) throw Error(meeting.failure());
  return meeting.flagged();
}

bool Owners::together(Meeting meeting, FunctionRef<void()> work) {
  // A rank that failed itself throws its own exception, whose type its caller may be catching.
  const auto attend_as_failed = [&](const std::exception& cause) {
    try {
      meet(meeting.failed(cause));
    } catch (const Error&) {
    }
  };
  try {
    work();
  } catch (const std::exception& cause) {
    attend_as_failed(cause);
    throw;
  } catch (...) {
    attend_as_failed(Error("an exception of an unknown type"));
    throw;
  }
  return meet(meeting);
}

std::vector<Array> Owners::allocate_like(std::span<const Array> models,
                                         std::optional<DType> dtype) {
  std::vector<Array> arrays;
  arrays.reserve(models.size());
  for (const Array& model : models) {
    arrays.push_back(
        Array::empty("allocate", model.shape, dtype.value_or(model.dtype()), model.device()));
  }
  return arrays;
}

Owners& sole_owner() {
  static auto* const owner = new Owners;
  return *owner;
}

Owners& owners_of(const Array& array) {
  return array.storage->sharded() ? *array.storage->backing()->owners() : sole_owner();
}

}  // namespace shardgrad::detail
