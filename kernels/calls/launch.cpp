#include "shardgrad/kernels/calls/launch.h"

#include <algorithm>
#include <list>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {

DType kernel_dtype(const Array& array) {
  return array.dtype() == DType::BFloat16 && !traits(array.device()).takes_bfloat16 ? DType::Float32
                                                                                    : array.dtype();
}

void launch(const char* op, std::initializer_list<Use> uses,
            FunctionRef<void(const Launch&)> kernel, Takes takes) {
  const bool writes = std::any_of(uses.begin(), uses.end(), [](const Use& use) {
    return use.access == Access::Write && use.array->defined() && use.array->size() > 0;
  });
  if (!writes) return;

  Pins::check_count(op, uses.size());
  std::list<Array> copies;
  std::array<Use, Pins::kCapacity> staged;
  std::copy(uses.begin(), uses.end(), staged.begin());
  for (Use& use : std::span(staged.data(), uses.size())) {
    const Array& array = *use.array;
    if (!array.defined()) continue;
    const DType dtype = takes == Takes::AnyDType ? array.dtype() : kernel_dtype(array);
    const bool in_file = on_disk(array) != nullptr;
    if (array.dense() && dtype == array.dtype() && !in_file) continue;
    use.array = &copies.emplace_back(use.access == Access::Read || in_file
                                         ? copied(array, dtype)
                                         : Array::empty(op, array.shape, dtype, array.device()));
  }
  {
    const Pins pins(op, std::span(staged.data(), uses.size()));
    Launch call{backend(pins.stream().device), pins.stream(), {}};
    for (std::size_t i = 0; i < uses.size(); ++i) {
      if (staged[i].array->defined()) call.spans[i] = {pins[i], staged[i].array->dtype()};
    }
    const Computing computing("kernel", op);
    kernel(call);
  }
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const Use& use = uses.begin()[i];
    if (use.access == Access::Write && staged[i].array != use.array) {
      assign(*use.array, *staged[i].array);
    }
  }
}

}  // namespace shardgrad::detail
