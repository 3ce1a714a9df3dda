#include "shardgrad/runtime/ranks/owners.h"

#include "shardgrad/runtime/error.h"

namespace shardgrad::detail {

bool Owners::meet(const Meeting& meeting) {
  if (!meeting.failure().empty()) throw Error(meeting.failure());
  return meeting.flagged();
}

bool Owners::all_or_none(Meeting meeting, FunctionRef<void()> work) {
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
