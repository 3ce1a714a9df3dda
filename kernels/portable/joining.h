#pragma once

#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail {

/// An entry of a table, once a picked one has joined it.
template <Joining kHow, class T>
SHARDGRAD_PORTABLE T joined(T entry, T picked) {
  if constexpr (kHow == Joining::Add) {
    return entry + picked;
  } else if constexpr (kHow == Joining::Multiply) {
    return entry * picked;
  } else {
    const T extreme = (kHow == Joining::Max ? picked > entry : picked < entry) ? picked : entry;
    return picked != picked ? picked : extreme;  // NOLINT(misc-redundant-expression)
  }
}

/// Calls `work` with the joining as its template argument.
template <class F>
void with_joining(Joining joining, F work) {
  switch (joining) {
    case Joining::Add:
      return work.template operator()<Joining::Add>();
    case Joining::Multiply:
      return work.template operator()<Joining::Multiply>();
    case Joining::Max:
      return work.template operator()<Joining::Max>();
    case Joining::Min:
      return work.template operator()<Joining::Min>();
  }
}

}  // namespace shardgrad::detail
