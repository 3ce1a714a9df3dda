#pragma once

#include "shardgrad/autograd/files/items.h"
#include "shardgrad/autograd/files/reader.h"
#include "shardgrad/autograd/save.h"

/// Which of a file's tensors go to which of the program's.
namespace shardgrad::detail {

/// For each name after renaming, the one in the file.
using Renamed = std::map<std::string, std::string>;

Renamed renamed(const CheckpointReader& checkpoint, const std::string& path,
                const LoadOptions& options);

struct Match {
  const Item* item;
  /// Its name in the file, and its place there.
  std::string name;
  const CheckpointReader::Stored* stored;
  /// For a tied tensor that the file holds more than once: the match that is loaded in this one's
  /// place.
  std::optional<std::size_t> repeats{};
};

/// Fills in the report, and throws a list of all that does not fit.
std::vector<Match> match(const std::vector<Item>& items, const MoreNames& more,
                         const CheckpointReader& checkpoint, Renamed unclaimed,
                         const std::string& path, bool strict, LoadReport& report);

}  // namespace shardgrad::detail
