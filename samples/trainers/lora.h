#pragma once

#include <shardgrad/models.h>

#include "trainers/run_folder.h"

namespace samples {

/// The flags that make a run train an adapter.
struct LoraSettings {
  std::int64_t rank = 0;  ///< 0 for no adapter.
  double alpha = 0;
  std::string targets, whole;

  void declare(Flags& flags);
  /// The adapter that the flags ask for, if any. Refuses flags that do not go together.
  std::optional<sg::models::LoraOptions> options(const Flags& flags) const;
};

/// What a run records of its adapter's shape. The values are empty if it has no adapter.
RunIdentity identity_of(const std::optional<sg::models::LoraOptions>& adapter);

/// What a run records of its frozen base: a checksum of the folder's configuration and weights.
/// Every rank must call this, and reads a share.
std::string base_identity(const std::filesystem::path& folder, sg::World& world);

}  // namespace samples
