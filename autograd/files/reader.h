#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "shardgrad/autograd/files/file.h"
#include "shardgrad/autograd/files/safetensors.h"
#include "shardgrad/runtime/ranks/digest.h"

namespace shardgrad::detail {

/// The metadata in which `save` gives the version of its format, and the latest such version.
constexpr const char* kFormatKey = "shardgrad_format";
constexpr const char* kFormatVersion = "1";

/// The index that stands for `path` when the checkpoint is split.
inline std::string index_path(const std::string& path) { return path + ".index.json"; }

/// The path that an index stands for, or else `path` itself.
std::string without_index_suffix(const std::string& path);

safetensors::Index read_index(const InputFile& file);

/// The files that the index of `path` lists now, under names that `save` gives. Any others are not
/// ours to remove. A damaged index lists none.
std::set<std::string> part_files(const std::string& path);

/// The open files of one checkpoint, single or split, with their headers checked.
class CheckpointReader : Immovable {
 public:
  /// Where a tensor is.
  struct Stored {
    const InputFile* file;
    std::uint64_t offset;
    safetensors::Entry entry;
    /// The `checksum` that it was saved with.
    std::optional<std::uint64_t> digest;
  };

  /// `path` is a file, an index, or the file that an index stands for.
  explicit CheckpointReader(const std::string& path);

  const std::map<std::string, Stored>& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// Of the headers, by which ranks tell whether they see the same checkpoint.
  const Digest& digest() const { return digest_; }
  /// Of the files' stamps, by which they tell whether they see the very same files.
  const Digest& stamps() const { return stamps_; }
  /// What the digests show to be wrong with a header or the index, or nothing.
  const std::string& fault() const { return fault_; }

 private:
  /// Returns the digest of its header, if it has one.
  std::optional<std::string> open_file(const std::string& path);
  void open_split(const std::string& path);

  std::deque<InputFile> files_;
  std::map<std::string, Stored> tensors_;
  std::map<std::string, std::string> metadata_;
  Digest digest_;
  Digest stamps_;
  std::string fault_;
};

}  // namespace shardgrad::detail
