#pragma once

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {

/// What a kernel is called with. `spans[i]` is operand i.
struct Launch {
  Backend& backend;
  Stream stream;
  std::array<Span, Pins::kCapacity> spans;

  Span operator[](std::size_t i) const { return spans[i]; }
  /// Operand i, which is read, and the next, which is written.
  Total total(std::size_t i) const { return {spans[i], spans[i + 1]}; }
};

/// Whether a kernel takes bfloat16 even on a back end whose other kernels do not.
enum class Takes : std::uint8_t { BackendsDTypes, AnyDType };

/// Pins the operands and calls `kernel`, unless all that it would write is empty.
///
/// Operands that are read are made dense first; those that are written must be dense already, and
/// are overwritten or, unless they are bfloat16, updated. On a back end that lacks bfloat16 such
/// operands pass through float32 copies.
void launch(const char* op, std::initializer_list<Use> uses,
            FunctionRef<void(const Launch&)> kernel, Takes takes = Takes::BackendsDTypes);

/// The type in which kernels on the array's device see it.
DType kernel_dtype(const Array& array);

}  // namespace shardgrad::detail
