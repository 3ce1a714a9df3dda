#pragma once

#include "job/limits.h"
#include "job/refuse.h"

namespace samples {

/// A transformer's configuration, unless its sizes are past the limits or do not go together.
template <class Config>
const Config& checked(const Config& config) {
  if (config.layers > kMostLayers) {
    refuse("{} layers are more than the limit of {}", config.layers, kMostLayers);
  }
  if (config.width % config.heads != 0) {
    refuse("a width of {} cannot be divided among {} heads", config.width, config.heads);
  }
  if (config.parameters() > kMostParameters) {
    refuse("{} layers of width {} make {:.3g} parameters, over the limit of {:g}; lower either",
           config.layers, config.width, config.parameters(), kMostParameters);
  }
  return config;
}

}  // namespace samples
