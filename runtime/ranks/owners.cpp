#include "shardgrad/runtime/ranks/owners.h"

#include "shardgrad/runtime/error.h"

namespace shardgrad::detail {

// A rank that failed itself throws its own exception, whose type its caller may be catching.
void Owners::prepare(const Meeting& meeting, FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception& cause) {
    abandon(Meeting(meeting.kind()).failed(cause));
    throw;
  } catch (...) {
    abandon(Meeting(meeting.kind()).failed(Error("an exception of an unknown type")));
    throw;
  }
}

Array Owners::allocate_part(const Array& model, DType dtype) {
  return Array::empty("allocate", model.shape, dtype, model.device());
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
