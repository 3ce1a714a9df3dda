#pragma once

#include "shardgrad/autograd/files/matching.h"

/// Tensors whose elements stay in a checkpoint until they are needed.
namespace shardgrad::detail {

/// Like a strict `load` into new, plain tensors, but it reads only the header.
void back_by_file(const Parameters& tensors,
                  const std::shared_ptr<const CheckpointReader>& checkpoint,
                  const std::string& path, const LoadOptions& options);

/// Whether its elements are in a file, and have not been read.
bool is_in_file(const Storage& storage);

/// A tensor that is about to be split, and the place for an owner's part of it.
struct Part {
  const Storage* whole;
  std::int64_t first;
  Array place;
};

/// Reads each owner's part of those tensors that are still in a file on every owner, and returns
/// which they are. It throws if the owners' files differ or are damaged, and belongs inside
/// `all_or_none`.
std::vector<bool> read_backed_parts(Owners& owners, std::span<const Part> parts, Replica replica);

}  // namespace shardgrad::detail
