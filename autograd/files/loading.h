#pragma once

#include "shardgrad/autograd/files/matching.h"

namespace shardgrad::detail {

/// One tensor's way from a file to this rank's part of it.
class Loading {
 public:
  /// Reads the part, and does all else that can fail. The tensor stays as it is.
  ///
  /// A sharded tensor's part is kept only if it fits in `room`, which then shrinks by it.
  Loading(const Match& match, std::size_t& room);

  /// Of the part as it is stored.
  std::uint64_t checksum() const { return checksum_; }
  /// Writes the tensor, and allocates nothing. A part that was not kept is read again, which
  /// throws if the file has changed.
  void finish();

 private:
  void read_again() const;

  const Match& match_;
  std::uint64_t checksum_ = 0;
  /// The part waits on the host if it can be uploaded to its place, and else in an array.
  std::vector<std::byte> staged_;
  Array room_;
  bool takes_room_ = false;
  bool reads_again_ = false;
};

/// Fills a flat array with a stored tensor's elements from `first` on. Returns their checksum.
std::uint64_t read_part(const CheckpointReader::Stored& stored, std::string_view name,
                        std::int64_t first, const Array& out);

/// Fills the host's memory with them instead, and takes no checksum.
void read_elements(const CheckpointReader::Stored& stored, std::string_view name,
                   std::int64_t first, DType dtype, std::span<std::byte> out);

/// The checksum of some of a tensor's elements, or of all, from the file.
std::uint64_t read_checksum(const CheckpointReader::Stored& stored, Range range);
std::uint64_t read_checksum(const CheckpointReader::Stored& stored);

}  // namespace shardgrad::detail
