#pragma once

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/memory/pins.h"

namespace testing {

/// The multiplications that `work` makes in `linear` or `matmul`, and their derivatives.
inline std::int64_t multiplications_of(shardgrad::detail::FunctionRef<void()> work) {
  using namespace shardgrad::detail;
  struct Counter final : PinWatcher {
    void pinning(std::string_view op, std::span<const Use> uses,
                 sg::detail::Work /*work*/) override {
      if ((op != "linear" && op != "matmul") || uses.size() != 3 ||
          uses[2].access != Access::Write) {
        return;
      }
      count += uses[2].array->size() * uses[0].array->shape.back();
    }

    std::int64_t count = 0;
  } counter;
  work();
  return counter.count;
}

}  // namespace testing
