#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "shardgrad/autograd/files/file.h"

namespace shardgrad::detail {

/// A file that has no name, so that no other user can open it and it goes with the process. It is
/// handed out in extents, whose room on the disk is taken at once. Errors name the folder.
class ScratchFile : Immovable {
 public:
  explicit ScratchFile(std::string folder);

  /// Where so many bytes start. Throws `OutOfMemory` if the disk is full.
  std::uint64_t allocate(std::uint64_t bytes);
  /// Any thread may call it.
  void free(std::uint64_t offset, std::uint64_t bytes);

  void read(std::uint64_t offset, std::span<std::byte> to) const;
  void write(std::uint64_t offset, std::span<const std::byte> from) const;
  void read_ahead(std::uint64_t offset, std::uint64_t bytes) const {
    descriptor_.read_ahead(offset, bytes);
  }

 private:
  std::string folder_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
  std::mutex mutex_;
  /// By size, since the same few sizes come again and again.
  std::map<std::uint64_t, std::vector<std::uint64_t>> spare_;
};

}  // namespace shardgrad::detail
