#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardgrad/autograd/parameters.h"

/// \file
/// Checkpoints, as safetensors files:
///
///     sg::save(model.parameters(), "model.safetensors");
///     sg::load(model.parameters(), "model.safetensors");
///
/// A file holds whole tensors, so any number of ranks can load it. With sharded tensors both calls
/// are meetings: every rank makes them, and they throw on all ranks or on none.

namespace shardgrad {

/// A floating type in a file.
enum class Precision : std::uint8_t { Float16, BFloat16, Float32, Float64 };

/// How `save` writes.
struct SaveOptions {
  /// What floating tensors are written as. None: each as its own type.
  std::optional<Precision> precision{};
  /// With more data than this, the tensors go into several files that PATH.index.json lists.
  std::optional<std::size_t> max_file_bytes{};
  /// Notes that `read_header` gives back.
  std::map<std::string, std::string> metadata{};
  /// A file that is replaced keeps its permissions. A new one takes those of this, if it exists.
  std::string permissions_of{};
};

/// Writes the defined tensors to `path`. If none is sharded, nor is the state of a sharded one,
/// this is no meeting, and every rank that calls it writes its own values.
///
/// At a meeting, the ranks' running statistics are averaged by the batches that each saw. Any other
/// plain tensor must be the same on all ranks, unless they hold a `PerRank`.
///
/// However this ends, `path` loads as the checkpoint that was there or as the whole new one.
void save(const Parameters& tensors, const std::string& path, const SaveOptions& options = {});

/// Writes any other file of a checkpoint, such as its configuration, as `save` does: the path holds
/// the old bytes or all of the new, whatever happens. Any one rank may.
void save_bytes(std::string_view bytes, const std::string& path);

/// How `load` matches names.
struct LoadOptions {
  /// Whether missing and unexpected tensors are errors. Wrong shapes always are.
  bool strict = true;
  /// Gives a file's tensor the name that it has in the model, or "" to pass it over.
  std::function<std::string(const std::string&)> rename{};
  /// Whether to check each tensor against the digest that it was saved with, if it has one.
  bool verify = true;
};

/// What a `load` that is not strict left out.
struct LoadReport {
  std::vector<std::string> missing_keys;     ///< In the model alone, and left as they were.
  std::vector<std::string> unexpected_keys;  ///< In the file alone.
};

/// Overwrites the tensors with those of `path`, or of PATH.index.json if only that exists.
///
/// Each rank reads its own part, and converts between floating types. A tied tensor loads under any
/// of its names. If this throws, no tensor has changed.
LoadReport load(const Parameters& tensors, const std::string& path,
                const LoadOptions& options = {});

/// What a checkpoint says of itself.
struct CheckpointHeader {
  std::map<std::string, std::vector<std::int64_t>> shapes;  ///< Of each tensor, by name.
  std::map<std::string, std::string> metadata;              ///< The notes that it was saved with.
};

/// Checks a checkpoint and describes it, without reading its tensors. Any one rank may.
CheckpointHeader read_header(const std::string& path);

/// A file's tensors as new, plain ones on the default device, in the order of their names. Each has
/// its own type, except that float16 becomes float32. Any one rank may.
Parameters read_tensors(const std::string& path);

}  // namespace shardgrad
