#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad::detail {

/// Elements pass between a file and a tensor in blocks of this many.
constexpr std::size_t kBlockElements = std::size_t{1} << 18;

/// A tensor to save or load.
struct Item {
  std::string name;
  Array array;
};

/// The tensors that are defined.
std::vector<Item> items_of(const char* op, const Parameters& tensors);

/// The set, with those of its latent tensors that are wanted. A meeting if one that
/// is sharded has to be made.
Parameters with_latent(const Parameters& tensors, Latent::Wanted wanted);

/// Those who save or load a set together: the owners of its sharded tensors, or for an optimizer's
/// state those of the parameters.
Owners& owners_of_set(const char* op, const Parameters& tensors);

/// Meets them. They must all name these tensors and this path.
void meet_over(Owners& owners, const char* op, const Parameters& tensors, const std::string& path);

/// The checksum of an owner's part of a tensor.
struct PartSum {
  std::uint64_t checksum;
  Replica replica;
};

/// Each whole tensor's checksum, or none if replicas have read different values. A meeting.
std::optional<std::vector<std::uint64_t>> sum_checksums(Owners& owners,
                                                        std::span<const PartSum> parts);

/// Runs `work`, and puts `op` before the message of a plain `Error` from it.
/// The work must not meet: the new error would pass for one that the other ranks do not know of.
void naming(const char* op, FunctionRef<void()> work);

}  // namespace shardgrad::detail
