#pragma once

#include <string>

#include "shardgrad/nn/models/layers/projection.h"

namespace shardgrad::detail {

/// Whether this `init_lora_weights` starts the update as a part of the weight, and takes that part
/// out of the weight.
inline bool splits_weights(const std::string& method) {
  return method == "pissa" || method == "olora";
}

/// Makes the layer's update take that part out instead, so that its weight can stay as it is.
void subtract_initial_part(Projection& layer, const std::string& method, std::int64_t rank,
                           double scale);

}  // namespace shardgrad::detail
