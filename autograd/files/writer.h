#pragma once

#include "shardgrad/autograd/files/items.h"
#include "shardgrad/autograd/save.h"

/// Writing one safetensors file.
namespace shardgrad::detail {

/// How many bytes the item takes in a file.
std::uint64_t written_bytes(const Item& item, const SaveOptions& options);

/// Runs a step of a save on the first of the writers, while the others wait and serve its gathers.
void on_first_writer(Owners& writers, const char* step, FunctionRef<void()> work);

/// Writes a file atomically, and returns the digest of its header to the first writer. Every
/// writer calls it, inside `all_or_none`, with items of the same sizes.
///
/// If they all see one file system, each writes its own part of the sharded tensors. The first
/// writes all else, which it gathers if need be. Its metadata counts. `kin` is as for `AtomicFile`.
std::string write_file(Owners& writers, const std::string& path, std::span<const Item> items,
                       const SaveOptions& options, const std::string& kin);

}  // namespace shardgrad::detail
