#pragma once

#include <optional>
#include "shardgrad/autograd/files/matching.h"

/// Tensors whose elements stay in a checkpoint until they are needed.
namespace shardgrad::detail {

/// Like a strict `load` into new, plain tensors, but it reads only the header.
void back_by_file(const Parameters& tensors,
                  const std::shared_ptr<const CheckpointReader>& checkpoint,
                  const std::string& path, const LoadOptions& options);

/// Whether its elements are in a file, and have not been read.
bool is_in_file(const Storage& storage);

/// Some of a tensor's elements, where they lie in their file.
class StoredPart {
 public:
  StoredPart(std::shared_ptr<const CheckpointReader> checkpoint, std::string name, Range range,
             DType dtype)
      : checkpoint_(std::move(checkpoint)), name_(std::move(name)), range_(range), dtype_(dtype) {}

  /// None unless `is_in_file`, and that file is held open.
  static std::optional<StoredPart> of(const Storage& whole, Range range);

  /// From the part's element `first` on, in the tensor's type.
  void read(std::int64_t first, std::span<std::byte> to) const;
  /// See `Descriptor::read_ahead`.
  void read_ahead() const;

 private:
  std::shared_ptr<const CheckpointReader> checkpoint_;
  std::string name_;
  Range range_;
  DType dtype_;
};

/// A tensor that is about to be split, and the place for an owner's part of it.
struct Part {
  const Storage* whole;
  std::int64_t first;
  Array place;
};

/// Reads each owner's part of those tensors that are still in a file on every owner, and returns
/// which they are. A place that takes no room stands for the part in that file, which is only
/// checked. It throws if the owners' files differ or are damaged, and belongs inside `all_or_none`.
std::vector<bool> read_backed_parts(Owners& owners, std::span<const Part> parts, Replica replica);

}  // namespace shardgrad::detail
